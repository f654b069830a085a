// Needs: common.cuh
// How a matrix lies on the card, whatever its type.
//
// A *band* is 8 rows and a *chunk* 256 columns. One band of one chunk is a *unit*, which a warp
// reads with a few wide loads. Each quad takes a row, and each of its lanes a *piece*: a quarter
// of the chunk, which is two *groups* of 32 weights. A band's last unit leaves out the quarters
// that lie past the end of the rows.
//
// A weight type is a struct with two functions:
//   pack(chunk, quarter)   one row's chunk, as it is in the file -> a piece
//   decode(piece, half)    a piece -> its first or second group

constexpr int BAND = 8;
constexpr int CHUNK = 256;

// weight = scale · (code - ZERO) + offset, with a scale and an offset for every RUN weights
struct Group {
  u32 codes[8];  // 32 signed bytes
  float scale[2];
  float offset[2];
};

struct FloatGroup {
  float weights[32];
};

template <int OWN_WORDS, int SHARED_WORDS>
struct Format {
  static constexpr int OWN = OWN_WORDS;        // in each piece
  static constexpr int SHARED = SHARED_WORDS;  // stored once for the four pieces of a row
  static constexpr int RUN = 32;
  static constexpr int ZERO = 0;
  static constexpr bool HAS_OFFSET = false;
  static constexpr bool SIGNED = false;  // whether a code can be negative
  static constexpr bool FLOAT = false;   // whether it decodes to a FloatGroup

  struct Piece {
    u32 own[OWN];
    u32 shared[SHARED ? SHARED : 1];
  };
  using Loaded = Piece;
};

template <class Type>
constexpr int unit_bytes(int quarters = 4) {
  return (quarters * Type::OWN + Type::SHARED) * 4 * BAND;
}

template <class Type>
constexpr int band_bytes(int columns) {
  return (ceil_div(columns, 64) * Type::OWN + ceil_div(columns, CHUNK) * Type::SHARED) * 4 * BAND;
}

template <int COUNT>
struct Words {
  static constexpr int count = COUNT;
};

// One lane's view of a unit. The pieces are interleaved four words at a time.
template <class Type>
struct Unit {
  const u8* start;
  int quarters;

  INLINE Unit(const u8* band, u32 chunk, int columns)
      : start(band + chunk * unit_bytes<Type>()),
        quarters(columns % CHUNK ? min(4, ceil_div(columns, 64) - 4 * (int)chunk) : 4) {}

  // A lane that has no quarter rereads its neighbour's, to be multiplied by zeros.
  INLINE const u8* own(int word, int count) const {
    const u32 piece = quad_index() * quarters + min(lane_in_quad(), quarters - 1);
    return start + 4 * count * piece + 4 * BAND * word * quarters;
  }

  // Calls visit(Words<count>, words, address) for each stretch of the piece.
  template <class Visit>
  INLINE void for_each_stretch(typename Type::Piece& piece, Visit visit) const {
    constexpr int OWN = Type::OWN, SHARED = Type::SHARED, WIDE = OWN / 4 * 4;
    UNROLL for (int word = 0; word < WIDE; word += 4)
      visit(Words<4>(), piece.own + word, own(word, 4));
    if constexpr (OWN & 2) visit(Words<2>(), piece.own + WIDE, own(WIDE, 2));
    if constexpr (OWN & 1) visit(Words<1>(), piece.own + OWN - 1, own(OWN - 1, 1));
    visit(Words<SHARED>(), piece.shared,
          start + 4u * SHARED * quad_index() + 4 * BAND * OWN * quarters);
  }

  INLINE typename Type::Loaded load() const {
    if constexpr (Type::FLOAT) {
      return {own(0, 4), 16 * BAND * quarters};
    } else {
      typename Type::Piece piece;
      for_each_stretch(piece, [](auto words, u32* to, const u8* from) {
        load_once<decltype(words)::count>(to, from);
      });
      return piece;
    }
  }

  INLINE void store(typename Type::Piece piece) const {
    if (lane_in_quad() >= quarters) return;
    for_each_stretch(piece, [](auto words, u32* from, const u8* to) {
      UNROLL for (int i = 0; i < decltype(words)::count; i++) ((u32*)to)[i] = from[i];
    });
  }

  INLINE void request() const { prefetch(start, unit_bytes<Type>(quarters)); }
};

// The offset with ZERO folded in: weight = scale · code + full_offset
template <class Type>
INLINE float full_offset(const Group& group, int run) {
  if constexpr (Type::HAS_OFFSET) return group.offset[run];
  return -Type::ZERO * group.scale[run];
}

template <class Type>
INLINE float weight_at(const Group& group, int i) {
  const int run = i / Type::RUN, code = (i8)(group.codes[i / 4] >> i % 4 * 8);
  return group.scale[run] * (code - Type::ZERO) + group.offset[run];
}

template <class Type>
INLINE float weight_at(const FloatGroup& group, int i) {
  return group.weights[i];
}

// For the types' own use. A file's blocks have no alignment.
INLINE u32 read_u16(const u8* at) { return at[0] | at[1] << 8; }
INLINE u32 read_u32(const u8* at) { return read_u16(at) | read_u16(at + 2) << 16; }
INLINE u32 read_half_as_float(const u8* at) {
  return __float_as_uint(unpack_halves(read_u16(at)).x);
}
INLINE void read_words(u32* to, const u8* from, int count) {
  UNROLL for (int i = 0; i < count; i++) to[i] = read_u32(from + 4 * i);
}
INLINE int bits(u32 word, int first, int count) { return word >> first & ((1 << count) - 1); }

// This lane's 16 bits of two shared words.
INLINE u32 own_u16(const u32* shared) {
  return __byte_perm(shared[0], shared[1], 0x10 + 0x22 * lane_in_quad()) & 0xffff;
}

// Nibble i of a block that has its first `count` codes in the low nibbles and the rest above.
INLINE int split_nibble(const u8* bytes, int i, int count = 16) {
  return bits(bytes[i % count], i / count * 4, 4);
}
