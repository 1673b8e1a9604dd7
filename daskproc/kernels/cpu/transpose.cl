/* Turn a stack, (length, slices), into rows. A work-item takes BATCH slices. */
__kernel void transpose(__global const Stored *restrict stack, const uint slices,
                        const uint length, __global Stored *restrict rows)
{
    const size_t start = get_global_id(0) * BATCH, stop = LESSER(start + BATCH, slices);
    for (size_t first = start; first < stop; first += LANES) {
        size_t i = 0;
        for (; first + LANES <= stop && i + LANES <= length; i += LANES) {
            Keys square[LANES];
            load_transposed(stack + i * slices + first, slices, square);
#pragma unroll
            for (uint lane = 0; lane < LANES; lane++)
                STORE(square[lane], rows + (first + lane) * length + i);
        }
        for (; i < length; i++)
            for (size_t slice = first; slice < LESSER(first + LANES, stop); slice++)
                rows[slice * length + i] = stack[i * slices + slice];
    }
}
