/* Counting passes. Neighbouring work-items read neighbouring elements. All counts start at zero. */

/* Count the keys above `limit` in each slice, with `parts` work-items for a slice. */
__kernel void count_above(__global const Stored *restrict values, const uint slices,
                          const uint length, const Key flip, const Key bias, const Key limit,
                          const uint is_stack, __global uint *restrict counts, const uint parts)
{
    const size_t item = get_global_id(0);
    if (item >= (size_t)slices * parts)
        return;
    const size_t slice = is_stack ? item % slices : item / parts;
    const size_t pitch = is_stack ? 1 : length, step = is_stack ? slices : 1;
    uint count = 0;
    for (size_t i = is_stack ? item / slices : item % parts; i < length; i += parts)
        count += to_key(values[slice * pitch + i * step], flip, bias) > limit;
    if (count)
        atomic_add(counts + slice, count);
}

/* A table of 16-bit digits is too large for local memory, so the atomics are global. A work-item
 * adds up repeats of a counter by itself, or ties would make the whole device queue for it. */
__kernel void count_digits(__global const Stored *restrict values, const uint length,
                           const Key flip, const Key bias, const uint by_prefix,
                           __global const int *restrict tables, __global uint *restrict counts)
{
    int held = 0;
    uint repeats = 0;
    for (size_t i = get_global_id(0); i < length; i += get_global_size(0)) {
        const int counter = counter_of(to_key(values[i], flip, bias), by_prefix, tables);
        if (counter < 0)
            continue;
        if (counter != held && repeats) {
            atomic_add(counts + held, repeats);
            repeats = 0;
        }
        held = counter;
        repeats++;
    }
    if (repeats)
        atomic_add(counts + held, repeats);
}

/* Count the keys below `low`, up to `low` and up to `high`, and those strictly between the two,
 * which go to `kept`. A work-group counts first, and so claims its part of `kept` at one go. */
__kernel void sieve(__global const Stored *restrict values, const uint length, const Key flip,
                    const Key bias, const Key low, const Key high, __global uint *restrict counts,
                    __global Stored *restrict kept)
{
    __local uint totals[4];
    for (uint i = get_local_id(0); i < 4; i += get_local_size(0))
        totals[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    uint below = 0, up_to_low = 0, up_to_high = 0, between = 0;
    for (size_t i = get_global_id(0); i < length; i += get_global_size(0)) {
        const Key key = to_key(values[i], flip, bias);
        below += key < low;
        up_to_low += key <= low;
        up_to_high += key <= high;
        between += low < key && key < high;
    }
    atomic_add(totals, below);
    atomic_add(totals + 1, up_to_low);
    atomic_add(totals + 2, up_to_high);
    const uint place_in_group = atomic_add(totals + 3, between);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint i = get_local_id(0); i < 4; i += get_local_size(0))
        totals[i] = atomic_add(counts + i, totals[i]);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint place = totals[3] + place_in_group;
    for (size_t i = get_global_id(0); between && i < length; i += get_global_size(0)) {
        const Key key = to_key(values[i], flip, bias);
        if (low < key && key < high)
            kept[place++] = key;
    }
}
