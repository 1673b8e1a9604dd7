/* Radix select in local memory, a byte of the key at a time from the most significant.
 *
 * A work-group follows up to GROUP_RANKS ranks of one slice; more ranks take more groups, along
 * the second dimension. For each rank it knows a prefix of the key, and the rank among the keys
 * with that prefix. A histogram of their next byte extends the prefix.
 */

#define DIGITS 256
#define RUN 16 /* bins that one work-item sums */

typedef struct {
    Key prefixes[GROUP_RANKS];
    uint ranks[GROUP_RANKS];
    uint tables[GROUP_RANKS]; /* ranks with equal prefixes share the histogram of the first */
    uint bins[GROUP_RANKS * DIGITS];
    uint runs[GROUP_RANKS * DIGITS / RUN];
} Radix;

#define FOR_EACH(i, count) for (uint i = get_local_id(0); i < (count); i += get_local_size(0))

/* How many ranks this work-group follows, from number `get_group_id(1) * GROUP_RANKS` on. */
uint ranks_followed(uint wanted)
{
    return LESSER(GROUP_RANKS, wanted - (uint)get_group_id(1) * GROUP_RANKS);
}

/* Empty the histograms, and share them out by prefix. */
void prepare(__local Radix *radix, uint followed)
{
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(bin, followed * DIGITS)
        radix->bins[bin] = 0;
    FOR_EACH(r, followed) {
        uint table = 0;
        while (radix->prefixes[table] != radix->prefixes[r])
            table++;
        radix->tables[r] = table;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Histogram the byte at `shift` of every `step`-th element from `first`. A work-item adds up
 * repeats of a bin by itself, or ties would make the whole group queue for one counter. */
void histogram(__local Radix *radix, uint followed, uint shift, __global const Stored *row,
               uint first, uint step, uint length, Key flip, Key bias)
{
    Key prefixes[GROUP_RANKS];
    for (uint r = 0; r < GROUP_RANKS; r++)
        prefixes[r] = radix->prefixes[LESSER(r, followed - 1)];

    uint held = 0, repeats = 0;
    for (uint i = first; i < length; i += step) {
        const Key known = to_key(row[i], flip, bias) >> shift, prefix = known / DIGITS;
        int table = -1;
        for (int r = GROUP_RANKS - 1; r >= 0; r--)
            table = prefix == prefixes[r] ? r : table;
        if (table < 0)
            continue;
        const uint bin = table * DIGITS + (uint)(known % DIGITS);
        if (bin != held && repeats) {
            atomic_add(radix->bins + held, repeats);
            repeats = 0;
        }
        held = bin;
        repeats++;
    }
    if (repeats)
        atomic_add(radix->bins + held, repeats);
}

/* Extend each prefix by the byte whose bin holds the rank. */
void descend(__local Radix *radix, uint followed)
{
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(run, followed * DIGITS / RUN) {
        uint total = 0;
        for (uint i = 0; i < RUN; i++) /* staggered, to spread over the banks */
            total += radix->bins[run * RUN + (i + run) % RUN];
        radix->runs[run] = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(r, followed) {
        const uint table = radix->tables[r] * DIGITS;
        uint rank = radix->ranks[r], digit = 0;
        for (; digit < DIGITS - RUN && rank >= radix->runs[(table + digit) / RUN]; digit += RUN)
            rank -= radix->runs[(table + digit) / RUN];
        for (; digit < DIGITS - 1 && rank >= radix->bins[table + digit]; digit++)
            rank -= radix->bins[table + digit];
        radix->ranks[r] = rank;
        radix->prefixes[r] = radix->prefixes[r] * DIGITS + digit;
    }
}

/* Rows: one work-group for each. */
__kernel void select_by_radix(SELECTION)
{
    __local Radix radix;
    const size_t slice = get_group_id(0), first = get_group_id(1) * GROUP_RANKS;
    const uint followed = ranks_followed(wanted);
    FOR_EACH(r, followed) {
        radix.prefixes[r] = 0;
        radix.ranks[r] = ranks[slice * rank_pitch + first + r];
    }
    for (int shift = BITS - 8; shift >= 0; shift -= 8) {
        prepare(&radix, followed);
        histogram(&radix, followed, shift, values + slice * length, get_local_id(0),
                  get_local_size(0), length, flip, bias);
        descend(&radix, followed);
    }
    FOR_EACH(r, followed)
        out[(first + r) * slices + slice] = from_key(radix.prefixes[r], flip, bias);
}

/* Frames: `parts` work-groups for each, and two launches for each byte. Between launches
 * `prefixes` and `ranks` hold `wanted` entries for each frame, and `bins` as many histograms.
 * The histograms add up, so a frame may come in several pieces. */
__kernel void histogram_frames(__global const Stored *restrict values, const uint length,
                               const Key flip, const Key bias, const uint parts, const uint shift,
                               const uint wanted, __global const Key *restrict prefixes,
                               __global uint *restrict bins)
{
    __local Radix radix;
    const size_t frame = get_group_id(0) / parts, part = get_group_id(0) % parts;
    const size_t first = frame * wanted + get_group_id(1) * GROUP_RANKS;
    const uint followed = ranks_followed(wanted);
    FOR_EACH(r, followed)
        radix.prefixes[r] = prefixes[first + r];
    prepare(&radix, followed);
    histogram(&radix, followed, shift, values + frame * length,
              part * get_local_size(0) + get_local_id(0), parts * get_local_size(0), length,
              flip, bias);
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_EACH(bin, followed * DIGITS)
        if (radix.bins[bin])
            atomic_add(bins + first * DIGITS + bin, radix.bins[bin]);
}

/* One work-group for each frame. It empties `bins` again. After the last byte, `out` is right. */
__kernel void descend_frames(const uint frames, const Key flip, const Key bias, const uint wanted,
                             __global Key *restrict prefixes, __global uint *restrict ranks,
                             __global uint *restrict bins, __global Stored *restrict out)
{
    __local Radix radix;
    const size_t frame = get_group_id(0), first_rank = get_group_id(1) * GROUP_RANKS;
    const size_t first = frame * wanted + first_rank;
    const uint followed = ranks_followed(wanted);
    FOR_EACH(r, followed) {
        radix.prefixes[r] = prefixes[first + r];
        radix.ranks[r] = ranks[first + r];
    }
    prepare(&radix, followed);
    FOR_EACH(bin, followed * DIGITS) {
        radix.bins[bin] = bins[first * DIGITS + bin];
        bins[first * DIGITS + bin] = 0;
    }
    descend(&radix, followed);
    FOR_EACH(r, followed) {
        prefixes[first + r] = radix.prefixes[r];
        ranks[first + r] = radix.ranks[r];
        out[(first_rank + r) * frames + frame] = from_key(radix.prefixes[r], flip, bias);
    }
}
