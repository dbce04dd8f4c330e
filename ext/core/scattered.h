// Experts that lie in pieces in a checkpoint's own files.
#pragma once

#include <vector>

#include "blob_file.h"

namespace prefetch {

class Scattered : public Experts {
 public:
  struct Extent {
    std::shared_ptr<const BlobFile> file;
    std::uint64_t offset, length;
    std::uint64_t place;  // in the expert's row
  };

  // Throws if an extent reaches past the end of its file.
  explicit Scattered(std::vector<std::vector<Extent>> experts);

  void require(std::span<const std::int64_t> experts, std::uint64_t stride) const override;
  std::uint64_t length(std::uint64_t) const override { return length_; }
  void read(std::int64_t expert, std::uint64_t stride, std::uint64_t from, std::size_t length,
            std::byte* target) const override;

 private:
  std::vector<std::vector<Extent>> experts_;
  std::uint64_t length_ = 0;
};

}  // namespace prefetch
