// Needs: input.cuh
// How converted activations lie in memory, which is how a block wants them in shared memory.
//
// Rows are taken in *batches*. A batch is a series of *stages*, two for each chunk, and a stage
// holds the 128 columns of every row that meet one group of each lane.

constexpr int STAGES_IN_ROW = 2 * CHUNKS;
constexpr int HALF_STAGE_ROW = 256, BYTE_STAGE_ROW = 4 * sizeof(ByteGroup);

// Where a row's i-th eight halves lie in a stage: lines of 128 bytes, swizzled across the banks.
INLINE u32 place_in_stage(u32 batch_size, u32 row, u32 i) {
  return (i / 8 * batch_size + row) * 128 + (i % 8 ^ row % 8) * 16;
}
