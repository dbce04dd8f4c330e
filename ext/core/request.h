// What a caller asks to have staged, and where.
#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "blob_file.h"

namespace prefetch {

using Ids = std::vector<std::int64_t>;
using IdSet = std::unordered_set<std::int64_t>;

struct Staging {
  std::span<std::byte> memory;
  std::shared_ptr<void> owner;
};

struct Request {
  std::int64_t layer;
  std::int64_t gen;
  std::shared_ptr<const Experts> file;
  std::uint64_t stride;
  IdSet resident;
  Ids rows;  // that may be written, in this order
  double made;
};

std::uint64_t checked_stride(std::int64_t stride);

// The first `cap` of the `chosen` rows, or of all `available`. Throws if there are too few.
Ids checked_rows(std::int64_t available, const std::optional<Ids>& chosen,
                 std::optional<std::int64_t> cap);

}  // namespace prefetch
