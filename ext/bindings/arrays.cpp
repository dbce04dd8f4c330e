#include "arrays.h"

#include <sys/mman.h>

#include <cstring>
#include <limits>
#include <sstream>

#include "mlx/ops.h"

namespace prefetch {
namespace {

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

}  // namespace

mx::array flat_ids(const mx::array& ids, mx::StreamOrDevice stream) {
  // MLX makes float32 of an empty list.
  if (ids.size() && ids.dtype() != mx::uint32 && ids.dtype() != mx::int32) {
    refuse("expert_ids must have dtype uint32 or int32, not ", ids.dtype());
  }
  return mx::contiguous(mx::flatten(ids, stream), false, stream);
}

std::function<Ids()> ids_reader(const mx::array& flat) {
  const auto* first = flat.size() ? flat.data<std::uint32_t>() : nullptr;
  return [first, count = flat.size(), is_signed = flat.dtype() == mx::int32,
          owner = flat.data_shared_ptr()] {
    const auto* as_signed = reinterpret_cast<const std::int32_t*>(first);
    return is_signed ? Ids(as_signed, as_signed + count) : Ids(first, first + count);
  };
}

std::int64_t staging_rows(const mx::array& staging, std::uint64_t stride) {
  if (staging.dtype() != mx::uint8) refuse("staging must have dtype uint8, not ", staging.dtype());
  const std::int64_t rows = staging.size() / stride;
  if (staging.ndim() == 0 || staging.size() % stride ||
      (staging.ndim() > 1 && staging.shape(0) != rows)) {
    refuse("staging must have shape (rows, stride), but its shape is ", staging.shape(),
           " and stride is ", stride);
  }
  if (staging.status() != mx::array::Status::unscheduled) staging_memory(staging);
  return rows;
}

Staging staging_memory(mx::array staging) {
  if (staging.size() == 0) return {};
  if (!staging.flags().row_contiguous || staging.data_size() < staging.size()) {
    refuse("staging must be contiguous, not a transposed, strided or broadcast view");
  }
  return {{staging.data<std::byte>(), staging.size()}, staging.data_shared_ptr()};
}

mx::array aligned_staging(std::int64_t rows, std::int64_t stride) {
  constexpr std::int64_t largest = std::numeric_limits<mx::ShapeElem>::max();
  if (rows < 1 || stride < 1 || rows > largest || stride > largest) {
    refuse("rows and stride must be from 1 to ", largest, ", not ", rows, " and ", stride);
  }
  const std::size_t size = rows * stride;
  auto data = mx::allocator::malloc(size + page_size);
  auto* const start = static_cast<std::byte*>(data.buffer().raw_ptr());
  if (!start) throw std::bad_alloc();
  const std::int64_t lead = -reinterpret_cast<std::uintptr_t>(start) % page_size;
#ifdef MADV_HUGEPAGE
  madvise(start + lead, size, MADV_HUGEPAGE);  // a direct read then has far fewer pages to pin
#endif
  std::memset(start + lead, 0, size);

  const mx::Shape shape{static_cast<mx::ShapeElem>(rows), static_cast<mx::ShapeElem>(stride)};
  mx::array staging(shape, mx::uint8, nullptr, {});
  staging.set_data(std::move(data), size, {stride, 1}, {true, true, rows == 1 || stride == 1},
                   lead);
  staging.set_status(mx::array::Status::available);
  return staging;
}

}  // namespace prefetch
