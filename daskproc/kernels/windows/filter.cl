/* Selection in moving windows, with a work-item for each window and rank.
 *
 * The answer is the greatest key that has at most `rank` keys of its window below it. It is found a
 * bit at a time, starting below the bits that the whole window shares. Work-items share nothing.
 */

__kernel void select_in_windows(
    __global const Stored *restrict values, const Key flip, const Key bias,
    __global const uint *restrict corners, const uint windows,
    __global const uint *restrict offsets, const uint area,
    __global const uint *restrict ranks, const uint has_own_ranks, __global Stored *restrict out)
{
    const uint window = get_global_id(0), which = get_global_id(1);
    if (window >= windows)
        return;
    const uint place = which * windows + window, rank = ranks[has_own_ranks ? place : which];
    values += corners[window];

    const Key first = to_key(values[0], flip, bias);
    Key differing = 0;
    for (uint at = 1; at < area; at++)
        differing |= to_key(values[offsets[at]], flip, bias) ^ first;

    Key answer = first & ~differing;
    while (differing) {
        const Key bit = (Key)1 << (8 * sizeof(Key) - 1 - clz(differing));
        differing ^= bit;
        /* The shared bits below this one must not count yet. */
        const Key trial = (answer | bit) & ~(bit - 1);
        uint below = 0;
        for (uint at = 0; at < area; at++)
            below += to_key(values[offsets[at]], flip, bias) < trial;
        if (below <= rank)
            answer |= bit;
    }
    out[place] = from_key(answer, flip, bias);
}
