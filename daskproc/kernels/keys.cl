/* Keys: the bits of an element, mapped to an unsigned integer that sorts as the element does.
 *
 * The host defines BITS, the width of an element. `flip` and `bias` tell integers from floats
 * (see daskproc/backends/keys.py), so one program serves every dtype of a width. No result passes
 * through floating-point hardware, which on many devices flushes denormals.
 */

#if BITS == 8
#define STORED uchar
#elif BITS == 16
#define STORED ushort
#elif BITS == 32
#define STORED uint
#else
#define STORED ulong
#endif

#if BITS == 64
#define KEY ulong
#else
#define KEY uint
#endif

typedef STORED Stored;
typedef KEY Key;

#define TOP_KEY ((Key)(Stored)(-1))

/* These are macros so that they take vectors as well as scalars. */
#define FOLD(bits, flip) ((bits) ^ (-((bits) >> (BITS - 1)) & (flip)))
#define TO_KEY(bits, flip, bias) ((FOLD(bits, flip) - (bias)) & TOP_KEY)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) < (b) ? (b) : (a))

Key to_key(Key bits, Key flip, Key bias)
{
    return TO_KEY(bits, flip, bias);
}

Stored from_key(Key key, Key flip, Key bias)
{
    const Key folded = (key + bias) & TOP_KEY;
    return (Stored)FOLD(folded, flip);
}

/* Every selection kernel starts with these arguments.
 *
 * `values` holds `slices` slices of `length` elements. Slice s wants the `wanted` ranks from
 * `ranks[s * rank_pitch]` on, in any order. Its i-th answer goes to `out[i * slices + s]`.
 */
#define SELECTION                                                                           \
    __global const Stored *restrict values, const uint slices, const uint length,           \
    const Key flip, const Key bias, __global const uint *restrict ranks,                    \
    const uint rank_pitch, const uint wanted, __global Stored *restrict out

/* The counting passes of a whole-array percentile use digits of 16 bits. */
#define WIDE_DIGITS 65536

/* Which counter a key adds to, or -1 for none. With `by_prefix`, `tables` gives for each leading
 * digit the table that counts its trailing digits, or -1. */
int counter_of(Key key, uint by_prefix, __global const int *tables)
{
    const int leading = (int)(key >> (BITS > 16 ? BITS - 16 : 0));
    if (!by_prefix)
        return leading;
    const int table = tables[leading];
    return table < 0 ? -1 : table * WIDE_DIGITS + (int)(key % WIDE_DIGITS);
}
