#include "scattered.h"

#include <algorithm>
#include <stdexcept>

namespace prefetch {

Scattered::Scattered(std::vector<std::vector<Extent>> experts) : experts_(std::move(experts)) {
  for (const auto& extents : experts_) {
    for (const auto& [file, offset, length, place] : extents) {
      if (offset > file->size() || length > file->size() - offset || place + length < place) {
        throw std::invalid_argument("an extent at byte " + std::to_string(offset) +
                                    " reaches past the end of its file");
      }
      length_ = std::max(length_, place + length);
    }
  }
  if (length_ == 0) throw std::invalid_argument("the experts hold no bytes");
}

void Scattered::require(std::span<const std::int64_t> experts, std::uint64_t stride) const {
  if (length_ > stride) {
    throw std::invalid_argument("an expert takes " + std::to_string(length_) +
                                " bytes, but stride is " + std::to_string(stride));
  }
  for (const std::int64_t expert : experts) {
    if (expert < 0 || expert >= std::ssize(experts_)) {
      throw std::invalid_argument("expert id " + std::to_string(expert) +
                                  " is out of range: there are " + std::to_string(experts_.size()));
    }
  }
}

void Scattered::read(std::int64_t expert, std::uint64_t, std::uint64_t from, std::size_t length,
                     std::byte* target) const {
  for (const Extent& extent : experts_[expert]) {
    const std::uint64_t start = std::max(from, extent.place);
    const std::uint64_t end = std::min<std::uint64_t>(from + length, extent.place + extent.length);
    if (start >= end) continue;
    extent.file->read(extent.offset + (start - extent.place), end - start,
                      target ? target + (start - from) : nullptr);
  }
}

}  // namespace prefetch
