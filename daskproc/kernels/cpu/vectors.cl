/* Vectors of keys, as wide as the processor's registers and no wider.
 *
 * PoCL 3.0 can pair code for AVX2 with a built-in library for AVX-512. The two pass 64-byte
 * vectors differently, so wider vectors give wrong values or crash. Its vector `min` is also
 * slower than `?:`.
 */

#if defined(__AVX512F__) && BITS < 64
#define LANES 16
#define LANE_NUMBERS (Keys)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#elif defined(__AVX512F__) || BITS < 64
#define LANES 8
#define LANE_NUMBERS (Keys)(0, 1, 2, 3, 4, 5, 6, 7)
#else
#define LANES 4
#define LANE_NUMBERS (Keys)(0, 1, 2, 3)
#endif

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define WIDEN(vector) JOIN(convert_, JOIN(KEY, LANES))(vector)
#define NARROW(vector) JOIN(convert_, JOIN(STORED, LANES))(vector)

typedef JOIN(KEY, LANES) Keys;

/* Vectors at any element's address. PoCL's vload and vstore would split each into three. */
typedef Keys LooseKeys __attribute__((aligned(sizeof(Key))));
typedef JOIN(STORED, LANES) LooseStored __attribute__((aligned(sizeof(Stored))));
#define KEYS_AT(place) (*(LooseKeys *)(place))
#define LOAD(from) WIDEN(*(__global const LooseStored *)(from))
#define STORE(vector, to) (*(__global LooseStored *)(to) = NARROW(vector))

/* Add one to the lanes of `counts` where `test` holds. */
#define TALLY(counts, test) ((counts) = (test) ? (counts) + 1 : (counts))

/* REDUCTION defines a function that combines all lanes with `op`, by halves. */
#define ADD(a, b) ((a) + (b))
#if LANES == 16
#define HALVE_TO_4(v, op) \
    const JOIN(KEY, 8) eight = op(v.lo, v.hi); \
    const JOIN(KEY, 4) four = op(eight.lo, eight.hi)
#elif LANES == 8
#define HALVE_TO_4(v, op) const JOIN(KEY, 4) four = op(v.lo, v.hi)
#else
#define HALVE_TO_4(v, op) const JOIN(KEY, 4) four = v
#endif
#define REDUCTION(name, op)                              \
    Key name(Keys lanes)                                 \
    {                                                    \
        HALVE_TO_4(lanes, op);                           \
        const JOIN(KEY, 2) two = op(four.lo, four.hi);   \
        return op(two.lo, two.hi);                       \
    }

REDUCTION(lane_sum, ADD)
REDUCTION(lane_min, LESSER)
REDUCTION(lane_max, GREATER)

Keys load_keys(__global const Stored *from, Key flip, Key bias)
{
    const Keys bits = LOAD(from);
    return TO_KEY(bits, flip, bias);
}

/* Load LANES runs of LANES elements, `pitch` apart, with each run in a lane of its own. */
__attribute__((always_inline))
void load_transposed(__global const Stored *from, size_t pitch, Keys *square)
{
    Keys runs[LANES];
#pragma unroll
    for (uint i = 0; i < LANES; i++)
        square[i] = LOAD(from + i * pitch);
#pragma unroll
    for (uint round = 1; round < LANES; round *= 2) {
#pragma unroll
        for (uint i = 0; i < LANES; i++)
            runs[i] = square[i];
#pragma unroll
        for (uint i = 0; i < LANES / 2; i++) {
            square[i] = (Keys)(runs[2 * i].even, runs[2 * i + 1].even);
            square[i + LANES / 2] = (Keys)(runs[2 * i].odd, runs[2 * i + 1].odd);
        }
    }
}
