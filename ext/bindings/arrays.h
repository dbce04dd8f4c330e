// MLX's arrays as the core's ids and staging memory.
#pragma once

#include "callback.h"
#include "request.h"

namespace prefetch {

// Lazily, in row-major order whatever the strides. Throws for a wrong dtype.
mx::array flat_ids(const mx::array& ids, mx::StreamOrDevice stream);

// Keeps the memory of flat ids alive, to be read once they have been computed.
std::function<Ids()> ids_reader(const mx::array& flat);

// Throws for a wrong dtype or shape, and for gaps if the array has its memory already.
std::int64_t staging_rows(const mx::array& staging, std::uint64_t stride);

// Of an array that has its memory. Throws if there are gaps in it.
Staging staging_memory(mx::array staging);

// Zeros that start on a page, as MLX's own arrays do not.
mx::array aligned_staging(std::int64_t rows, std::int64_t stride);

}  // namespace prefetch
