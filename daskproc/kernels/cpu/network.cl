/* Short rows and stacks: a sorting network with one slice in each lane of a vector.
 *
 * A work-item takes BATCH slices. The network comes as a table, so one kernel serves every length
 * up to NETWORK_LENGTH, and the host leaves out the comparisons that no wanted rank needs.
 */

#define LANE(vector, lane) (((Key *)&(vector))[lane])

/* Put element i of slice `first + lane` in that lane of `keys[i]`. */
void gather_lanes(__global const Stored *values, size_t slices, size_t length, uint is_stack,
                  size_t first, Key flip, Key bias, Keys *keys)
{
    if (is_stack && first + LANES <= slices) {
        for (size_t i = 0; i < length; i++)
            keys[i] = load_keys(values + i * slices + first, flip, bias);
    } else if (!is_stack && (first + LANES) * length + LANES <= slices * length) {
        /* The last square runs on into the next rows. The network never looks that far. */
        for (size_t i = 0; i < length; i += LANES) {
            Keys square[LANES];
            load_transposed(values + first * length + i, length, square);
#pragma unroll
            for (uint j = 0; j < LANES; j++)
                keys[i + j] = TO_KEY(square[j], flip, bias);
        }
    } else {
        const size_t pitch = is_stack ? 1 : length, step = is_stack ? slices : 1;
        for (uint lane = 0; lane < LANES; lane++) {
            __global const Stored *slice = values + LESSER(first + lane, slices - 1) * pitch;
            for (size_t i = 0; i < length; i++)
                LANE(keys[i], lane) = to_key(slice[i * step], flip, bias);
        }
    }
}

__kernel void select_by_network(SELECTION, const uint is_stack,
                                __global const ushort *restrict pairs, const uint comparisons)
{
    Keys keys[NETWORK_LENGTH];
    const size_t start = get_global_id(0) * BATCH, stop = LESSER(start + BATCH, slices);
    for (size_t first = start; first < stop; first += LANES) {
        gather_lanes(values, slices, length, is_stack, first, flip, bias, keys);
        for (size_t i = 0; i < comparisons; i++) {
            Keys *lower = keys + pairs[2 * i], *upper = keys + pairs[2 * i + 1];
            const Keys a = *lower, b = *upper;
            *lower = LESSER(a, b);
            *upper = GREATER(a, b);
        }
        for (size_t i = 0; i < wanted; i++) {
            __global Stored *answers = out + i * slices + first;
            if (rank_pitch == 0 && first + LANES <= stop) {
                const Keys folded = (keys[ranks[i]] + bias) & TOP_KEY;
                STORE(FOLD(folded, flip), answers);
                continue;
            }
            for (size_t lane = 0; lane < LESSER(LANES, stop - first); lane++) {
                const uint rank = ranks[(first + lane) * rank_pitch + i];
                answers[lane] = from_key(LANE(keys[rank], lane), flip, bias);
            }
        }
    }
}
