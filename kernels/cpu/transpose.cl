/* Turn a stack, (length, slices), into rows. A work-item takes BATCH slices, so that it uses whole
 * cache lines on both sides. */
__kernel void transpose(__global const Stored *restrict stack, const uint slices,
                        const uint length, __global Stored *restrict rows)
{
    const size_t start = get_global_id(0) * BATCH, stop = LESSER(start + BATCH, slices);
    for (size_t first = 0; first < length; first += BATCH)
        for (size_t slice = start; slice < stop; slice++)
            for (size_t i = first; i < LESSER(first + BATCH, length); i++)
                rows[slice * length + i] = stack[i * slices + slice];
}
