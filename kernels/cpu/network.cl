/* Short rows and stacks: a sorting network with one slice in each lane of a vector.
 *
 * A work-item takes BATCH slices. The network comes as a table, so one kernel serves every length
 * up to NETWORK_LENGTH, and the host leaves out the comparisons that no wanted rank needs.
 */

/* Put element i of slice `first + lane` at `keys[i * LANES + lane]`. */
void gather_lanes(__global const Stored *values, uint slices, uint length, uint is_stack,
                  uint first, Key flip, Key bias, Key *keys)
{
    if (is_stack && first + LANES <= slices) {
        for (size_t i = 0; i < length; i++)
            STORE(load_keys(values + i * slices + first, flip, bias), keys + i * LANES);
        return;
    }
    const size_t pitch = is_stack ? 1 : length, step = is_stack ? slices : 1;
    for (uint lane = 0; lane < LANES; lane++) {
        __global const Stored *slice = values + LESSER(first + lane, slices - 1) * pitch;
        for (size_t i = 0; i < length; i++)
            keys[i * LANES + lane] = slice[i * step];
    }
    for (size_t i = 0; i < length; i++) {
        const Keys bits = LOAD(keys + i * LANES);
        STORE(TO_KEY(bits, flip, bias), keys + i * LANES);
    }
}

__kernel void select_by_network(SELECTION, const uint is_stack,
                                __global const ushort *restrict pairs, const uint comparisons)
{
    Key keys[NETWORK_LENGTH * LANES] __attribute__((aligned(64)));
    const uint start = get_global_id(0) * BATCH, stop = LESSER(start + BATCH, slices);
    for (uint first = start; first < stop; first += LANES) {
        gather_lanes(values, slices, length, is_stack, first, flip, bias, keys);
        for (size_t i = 0; i < comparisons; i++) {
            Key *lower = keys + pairs[2 * i] * LANES, *upper = keys + pairs[2 * i + 1] * LANES;
            const Keys a = LOAD(lower), b = LOAD(upper);
            STORE(LESSER(a, b), lower);
            STORE(GREATER(a, b), upper);
        }
        for (size_t i = 0; i < wanted; i++) {
            __global Stored *answers = out + i * slices + first;
            if (rank_pitch == 0 && first + LANES <= stop) {
                const Keys folded = (LOAD(keys + ranks[i] * LANES) + bias) & TOP_KEY;
                STORE(NARROW(FOLD(folded, flip)), answers);
                continue;
            }
            for (size_t lane = 0; lane < LESSER(LANES, stop - first); lane++) {
                const uint rank = ranks[(first + lane) * rank_pitch + i];
                answers[lane] = from_key(keys[rank * LANES + lane], flip, bias);
            }
        }
    }
}
