/* Turn a stack, (length, slices), into rows. A work-group moves a square of TILE x TILE through
 * local memory, so that both its reads and its writes are coalesced. */
__kernel void transpose(__global const Stored *restrict stack, const uint slices,
                        const uint length, __global Stored *restrict rows)
{
    __local Key tile[TILE][TILE + 1];
    const size_t across = (slices + TILE - 1) / TILE;
    const size_t first_slice = get_group_id(0) % across * TILE;
    const size_t first_element = get_group_id(0) / across * TILE;
    for (uint at = get_local_id(0); at < TILE * TILE; at += get_local_size(0)) {
        const size_t slice = first_slice + at % TILE, i = first_element + at / TILE;
        if (slice < slices && i < length)
            tile[at / TILE][at % TILE] = stack[i * slices + slice];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = get_local_id(0); at < TILE * TILE; at += get_local_size(0)) {
        const size_t slice = first_slice + at / TILE, i = first_element + at % TILE;
        if (slice < slices && i < length)
            rows[slice * length + i] = tile[at % TILE][at / TILE];
    }
}
