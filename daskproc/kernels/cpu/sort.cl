/* Many ranks: sort the row, a byte at a time from the least significant, and look them up.
 *
 * Each of the first `workers` work-items has two rows' worth of `scratch`, and takes rows in turn.
 */

__kernel void select_by_sorting(SELECTION, __global Stored *scratch, const uint workers)
{
    const size_t worker = get_global_id(0);
    if (worker >= workers)
        return;
    for (size_t slice = worker; slice < slices; slice += workers) {
        __global Stored *keys = scratch + 2 * worker * length, *spare = keys + length;
        for (size_t i = 0; i < length; i++)
            keys[i] = to_key(values[slice * length + i], flip, bias);

        for (uint shift = 0; shift < BITS; shift += 8) {
            uint places[256];
            for (uint digit = 0; digit < 256; digit++)
                places[digit] = 0;
            for (size_t i = 0; i < length; i++)
                places[(uchar)(keys[i] >> shift)]++;
            for (uint digit = 0, total = 0; digit < 256; digit++) {
                const uint count = places[digit];
                places[digit] = total;
                total += count;
            }
            for (size_t i = 0; i < length; i++)
                spare[places[(uchar)(keys[i] >> shift)]++] = keys[i];
            __global Stored *sorted = spare;
            spare = keys;
            keys = sorted;
        }
        for (size_t i = 0; i < wanted; i++)
            out[i * slices + slice] = from_key(keys[ranks[slice * rank_pitch + i]], flip, bias);
    }
}
