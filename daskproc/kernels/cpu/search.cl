/* Long rows and frames: find each rank by counting, with one work-item for a row.
 *
 * A vector pass cuts the row at CUTS pivots. For each it counts the keys up to the pivot and finds
 * the nearest key on either side, and that narrows the span of every rank. Nothing is moved, so
 * no scratch memory is needed. Pivots come from a sample at first, then from interpolation. They
 * only affect the time taken: when they stall, the next one halves the range of keys, so no data
 * costs more than a few passes for each bit of the key.
 */

#define CUTS 3
#define SAMPLE 64
#define PATIENCE 3 /* poor pivots in a row, after which the range of keys is halved */

/* What is known of a rank: it is among the sorted positions `start` up to `stop`, whose first key
 * is `low` and whose last is `high`. */
typedef struct {
    Key low, high;
    uint rank, start, stop, stalls;
} Span;

typedef struct {
    Key pivot, left, right;
    uint count;
} Cut;

bool is_settled(const Span *span)
{
    return span->low == span->high || span->rank == span->start || span->rank == span->stop - 1;
}

/* How many positions lie between the rank and the nearer end of its span. */
uint remaining(const Span *span)
{
    return LESSER(span->rank - span->start, span->stop - 1 - span->rank);
}

/* The span of the whole row. A row is at least a vector long. */
Span whole_row(__global const Stored *row, uint length, Key flip, Key bias)
{
    Keys least = load_keys(row + length - LANES, flip, bias), greatest = least;
    for (size_t i = 0; i + LANES <= length; i += LANES) {
        const Keys keys = load_keys(row + i, flip, bias);
        least = LESSER(least, keys);
        greatest = GREATER(greatest, keys);
    }
    const Span span = {lane_min(least), lane_max(greatest), 0, 0, length, 0};
    return span;
}

/* One key from each stretch of the row, at no regular offset, in ascending order. */
void draw_sample(__global const Stored *row, uint length, Key flip, Key bias, Key *sample)
{
    Key drawn[SAMPLE], places[SAMPLE];
    const uint gap = length / SAMPLE;
    for (uint i = 0; i < SAMPLE; i++) {
        const uint jitter = (uint)((ulong)(i * i * 0x9E3779B1u) * gap >> 32);
        drawn[i] = to_key(row[i * gap + jitter], flip, bias);
        sample[i] = 0;
    }
    for (uint i = 0; i < SAMPLE; i += LANES) {
        const Keys keys = KEYS_AT(drawn + i);
        Keys lesser = 0;
        for (uint other = 0; other < SAMPLE; other++)
            TALLY(lesser, drawn[other] < keys);
        KEYS_AT(places + i) = lesser;
    }
    for (uint i = 0; i < SAMPLE; i++)
        sample[places[i]] = drawn[i];
    for (uint i = 1; i < SAMPLE; i++) /* ties went to one place, and left the next ones empty */
        sample[i] = GREATER(sample[i], sample[i - 1]);
}

/* The key that is `share` of the way from `low` to `high`, by value. */
Key interpolate(Key low, Key high, float share, Key flip, Key bias)
{
#if BITS == 32
    if (flip) {
        const float from = as_float(from_key(low, flip, bias));
        const float to = as_float(from_key(high, flip, bias));
        return to_key(as_uint(from + (to - from) * share), flip, bias);
    }
#elif BITS == 64 && defined(cl_khr_fp64)
    if (flip) {
        const double from = as_double(from_key(low, flip, bias));
        const double to = as_double(from_key(high, flip, bias));
        return to_key(as_ulong(from + (to - from) * share), flip, bias);
    }
#endif
    return low + JOIN(convert_, JOIN(KEY, _sat))((float)(high - low) * share);
}

/* A pivot from `low` up to but not including `high`. A rank that gets several cuts of one pass
 * aims each `attempt` further past itself, to be hemmed in from the far side too. */
Key choose_pivot(const Span *span, uint attempt, const Key *sample, Key flip, Key bias)
{
    if (remaining(span) == 1) /* a cut just inside the near end is sure to settle it */
        return span->rank == span->start + 1 ? span->low : span->high - 1;
    const Key middle = span->low + (span->high - span->low) / 2;
    if (span->stalls == PATIENCE && attempt == 0)
        return middle;

    const float width = span->stop - 1 - span->start, offset = span->rank - span->start;
    const float beyond = attempt * sqrt((float)remaining(span)) - 0.5f;
    const float aim = 2 * offset < width ? offset + beyond : offset - beyond;
    const float share = clamp(aim / width, 0.0f, 1.0f);

    Keys up_to_low = 0, below_high = 0;
    for (uint i = 0; i < SAMPLE; i += LANES) {
        const Keys keys = KEYS_AT(sample + i);
        TALLY(up_to_low, keys <= span->low);
        TALLY(below_high, keys < span->high);
    }
    const uint first = lane_sum(up_to_low), inside = lane_sum(below_high) - first;
    if (inside >= SAMPLE / 8 && remaining(span) * inside > width / 4)
        return sample[first + LESSER((uint)(share * inside), inside - 1)];
    const Key guess = interpolate(span->low, span->high, share, flip, bias);
    /* Infinities and NaN give guesses outside the span. */
    return span->low <= guess && guess <= span->high ? LESSER(guess, span->high - 1) : middle;
}

/* Fill in the count and the neighbours of each cut. */
void cut_row(__global const Stored *row, uint length, Key flip, Key bias, Cut *cuts)
{
    /* With the key after the pivot moved to zero, the left side wraps round to the top: the
     * greatest moved key is the last on the left, and the least is the first on the right. */
    Keys counts[CUTS], left[CUTS], right[CUTS];
    Key after[CUTS];
    const Keys last = load_keys(row + length - LANES, flip, bias);
#pragma unroll
    for (uint c = 0; c < CUTS; c++) {
        after[c] = cuts[c].pivot + 1;
        counts[c] = 0;
        left[c] = right[c] = last - after[c];
    }
    /* Adding a 1 that the compiler cannot see takes one masked instruction, not two. */
    volatile Key opaque = 1;
    const Key one = opaque;
    const size_t whole = length - length % LANES;
    for (size_t i = 0; i < whole; i += LANES) {
        const Keys keys = load_keys(row + i, flip, bias);
#pragma unroll
        for (uint c = 0; c < CUTS; c++) {
            const Keys moved = keys - after[c];
            counts[c] = keys < after[c] ? counts[c] + one : counts[c];
            left[c] = GREATER(left[c], moved);
            right[c] = LESSER(right[c], moved);
        }
    }
    const Keys is_uncounted = LANE_NUMBERS >= (Key)(LANES - length % LANES) ? (Keys)1 : (Keys)0;
#pragma unroll
    for (uint c = 0; c < CUTS; c++) {
        cuts[c].count = lane_sum(counts[c] + (last < after[c] ? is_uncounted : (Keys)0));
        cuts[c].left = lane_max(left[c]) + after[c];
        cuts[c].right = lane_min(right[c]) + after[c];
    }
}

void narrow(Span *span, const Cut *cuts)
{
    for (uint c = 0; c < CUTS; c++) {
        const uint count = cuts[c].count;
        const bool raises = span->start < count && count <= span->rank;
        const bool lowers = span->rank < count && count < span->stop;
        span->start = raises ? count : span->start;
        span->low = raises ? cuts[c].right : span->low;
        span->stop = lowers ? count : span->stop;
        span->high = lowers ? cuts[c].left : span->high;
    }
}

/* Choose up to CUTS spans to aim at, and return how many. A rank next to a chosen one is passed
 * over, because the same cuts will settle it. */
uint choose_spans(const Span *spans, uint wanted, uint *chosen)
{
    uint count = 0;
    for (uint i = 0; i < wanted && count < CUTS; i++)
        if (!is_settled(spans + i) && (!count || spans[i].rank - spans[chosen[count - 1]].rank > 1))
            chosen[count++] = i;
    return count;
}

/* For up to SEARCHED_RANKS ranks, in rows longer than SAMPLE. */
__kernel void select_by_search(SELECTION)
{
    const size_t slice = get_global_id(0);
    if (slice >= slices)
        return;
    __global const Stored *row = values + slice * length;

    Span spans[SEARCHED_RANKS];
    const Span whole = whole_row(row, length, flip, bias);
    for (uint i = 0; i < wanted; i++) {
        spans[i] = whole;
        spans[i].rank = ranks[slice * rank_pitch + i];
    }
    Key sample[SAMPLE];
    draw_sample(row, length, flip, bias, sample);

    uint chosen[CUTS], aimed;
    while ((aimed = choose_spans(spans, wanted, chosen))) {
        Cut cuts[CUTS];
        uint before[CUTS];
        for (uint c = 0; c < CUTS; c++) {
            const Span *span = spans + chosen[c % aimed];
            cuts[c].pivot = choose_pivot(span, c / aimed, sample, flip, bias);
            before[c] = remaining(span);
        }
        cut_row(row, length, flip, bias, cuts);
        for (uint i = 0; i < wanted; i++)
            narrow(spans + i, cuts);
        for (uint c = 0; c < aimed; c++) {
            Span *span = spans + chosen[c];
            const bool starts_afresh = span->stalls == PATIENCE || remaining(span) < before[c] - before[c] / 4;
            span->stalls = starts_afresh ? 0 : span->stalls + 1;
        }
    }
    for (size_t i = 0; i < wanted; i++) {
        const Key key = spans[i].rank == spans[i].start ? spans[i].low : spans[i].high;
        out[i * slices + slice] = from_key(key, flip, bias);
    }
}
