/* Counting passes. A histogram or a sieve is one work-item's job: atomics cost a processor more
 * than the counting does, and Dask already runs a chunk on each core. */

/* Count the keys above `limit` in each slice. A work-item takes BATCH slices. */
__kernel void count_above(__global const Stored *restrict values, const uint slices,
                          const uint length, const Key flip, const Key bias, const Key limit,
                          const uint is_stack, __global uint *restrict counts)
{
    const size_t start = get_global_id(0) * BATCH, stop = LESSER(start + BATCH, slices);
    size_t slice = start;
    for (; is_stack && slice + LANES <= stop; slice += LANES) {
        Keys above = 0;
        for (size_t i = 0; i < length; i++)
            TALLY(above, load_keys(values + i * slices + slice, flip, bias) > limit);
        JOIN(vstore, LANES)(JOIN(convert_uint, LANES)(above), 0, counts + slice);
    }
    const size_t pitch = is_stack ? 1 : length, step = is_stack ? slices : 1;
    for (; slice < stop; slice++) {
        __global const Stored *elements = values + slice * pitch;
        Keys above = 0;
        size_t i = 0;
        for (; !is_stack && i + LANES <= length; i += LANES)
            TALLY(above, load_keys(elements + i, flip, bias) > limit);
        uint count = lane_sum(above);
        for (; i < length; i++)
            count += to_key(elements[i * step], flip, bias) > limit;
        counts[slice] = count;
    }
}

__kernel void count_digits(__global const Stored *restrict values, const uint length,
                           const Key flip, const Key bias, const uint by_prefix,
                           __global const int *restrict tables, __global uint *restrict counts)
{
    if (get_global_id(0) > 0)
        return;
    for (size_t i = 0; i < length; i++) {
        const int counter = counter_of(to_key(values[i], flip, bias), by_prefix, tables);
        if (counter >= 0)
            counts[counter]++;
    }
}

/* Count the keys below `low`, up to `low` and up to `high`, and those strictly between the two,
 * which go to `kept`. */
__kernel void sieve(__global const Stored *restrict values, const uint length, const Key flip,
                    const Key bias, const Key low, const Key high, __global uint *restrict counts,
                    __global Stored *restrict kept)
{
    if (get_global_id(0) > 0)
        return;
    Keys below = 0, up_to_low = 0, up_to_high = 0;
    uint end = 0;
    size_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        const Keys keys = load_keys(values + i, flip, bias);
        TALLY(below, keys < low);
        TALLY(up_to_low, keys <= low);
        TALLY(up_to_high, keys <= high);
        if (!lane_max(low < keys && keys < high ? (Keys)1 : (Keys)0))
            continue;
        Key lanes[LANES];
        KEYS_AT(lanes) = keys;
        for (uint lane = 0; lane < LANES; lane++) {
            kept[end] = lanes[lane];
            end += (low < lanes[lane]) & (lanes[lane] < high);
        }
    }
    counts[0] = lane_sum(below);
    counts[1] = lane_sum(up_to_low);
    counts[2] = lane_sum(up_to_high);
    for (; i < length; i++) {
        const Key key = to_key(values[i], flip, bias);
        counts[0] += key < low;
        counts[1] += key <= low;
        counts[2] += key <= high;
        if (low < key && key < high)
            kept[end++] = key;
    }
    counts[3] = end;
}
