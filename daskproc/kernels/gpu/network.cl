/* Short rows and stacks: a sorting network in local memory, with one work-item for a slice.
 *
 * `keys` has room for length * (group size + 1) keys. The odd pitch keeps both the transposing
 * load and the network clear of bank conflicts.
 */
__kernel void select_by_network(SELECTION, const uint is_stack,
                                __global const ushort *restrict pairs, const uint comparisons,
                                __local Key *keys)
{
    const uint item = get_local_id(0), group_size = get_local_size(0), pitch = group_size + 1;
    const size_t first = get_group_id(0) * group_size, slice = first + item;
    const uint here = LESSER(group_size, slices - first);

    /* Neighbouring work-items read neighbouring elements, whichever way the slices lie. */
    for (uint at = item; at < here * length; at += group_size) {
        const uint i = is_stack ? at / here : at % length;
        const uint owner = is_stack ? at % here : at / length;
        const size_t source = is_stack ? (size_t)i * slices + first + owner : first * length + at;
        keys[i * pitch + owner] = to_key(values[source], flip, bias);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (slice < slices) {
        __local Key *mine = keys + item;
        for (uint i = 0; i < comparisons; i++) {
            const uint lower = pairs[2 * i] * pitch, upper = pairs[2 * i + 1] * pitch;
            const Key a = mine[lower], b = mine[upper];
            mine[lower] = LESSER(a, b);
            mine[upper] = GREATER(a, b);
        }
        for (size_t i = 0; i < wanted; i++) {
            const uint rank = ranks[slice * rank_pitch + i];
            out[i * slices + slice] = from_key(mine[rank * pitch], flip, bias);
        }
    }
}
