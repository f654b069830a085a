// Needs: matrix.cuh
// Rearranges a file's rows, padded with zeros to whole bands and chunks, into units.
// Given: FirstListed, FILE_CHUNK_BYTES. Grid: (bands, chunks), of one warp.

using Type = FirstListed;

KERNEL(32) pack(u8* matrix, const u8* rows, int columns) {
  begin_kernel();
  const int band = blockIdx.x, chunk = blockIdx.y;
  const u64 row = band * BAND + quad_index();
  const u8* source = rows + (row * gridDim.y + chunk) * FILE_CHUNK_BYTES;
  const Unit<Type> unit(matrix + (u64)band * band_bytes<Type>(columns), chunk, columns);
  unit.store(Type::pack(source, lane_in_quad()));
}
