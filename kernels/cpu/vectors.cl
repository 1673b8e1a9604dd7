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
#define LOAD(from) JOIN(vload, LANES)(0, from)
#define STORE(vector, to) JOIN(vstore, LANES)(vector, 0, to)
#define WIDEN(vector) JOIN(convert_, JOIN(KEY, LANES))(vector)
#define NARROW(vector) JOIN(convert_, JOIN(STORED, LANES))(vector)

typedef JOIN(KEY, LANES) Keys;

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
    const Keys bits = WIDEN(LOAD(from));
    return TO_KEY(bits, flip, bias);
}
