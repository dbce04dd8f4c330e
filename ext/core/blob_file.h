// Files of experts, in which expert `e` lies at `e * stride`.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <system_error>

namespace prefetch {

// Direct reads need their memory, offset and length to be multiples of this.
inline constexpr std::size_t page_size = 4096;

enum class PageCache { keep, drop, bypass };

struct FileError : std::system_error {
  FileError(int number, std::string file)
      : std::system_error(number, std::generic_category(), file), path(std::move(file)) {}
  std::string path;
};

class BlobFile {
 public:
  BlobFile(std::string path, PageCache wanted);
  ~BlobFile();
  BlobFile(const BlobFile&) = delete;
  BlobFile& operator=(const BlobFile&) = delete;

  // `drop` if `bypass` was wanted and the file system refuses it.
  PageCache page_cache() const { return page_cache_; }
  bool answers_to(const std::string& path, const struct stat& found, PageCache wanted) const;

  // Throws unless each of these experts lies whole in the file.
  void require(std::span<const std::int64_t> experts, std::uint64_t stride) const;

  // With no `target`, the bytes reach only the page cache.
  void read(std::uint64_t offset, std::size_t length, std::byte* target) const;

 private:
  void read_at_least(std::uint64_t offset, std::size_t needed, std::span<std::byte> into) const;
  void drop_pages(std::uint64_t offset, std::size_t length) const;

  std::string path_;
  PageCache wanted_, page_cache_;
  int descriptor_ = -1;
  struct stat opened_{};
};

// Opens a file once, and again only if another has taken its name.
class OpenFiles {
 public:
  static constexpr std::size_t limit = 128;  // macOS gives a process 256 descriptors

  std::shared_ptr<const BlobFile> get(const std::string& path, PageCache wanted);

 private:
  std::mutex mutex_;
  std::list<std::shared_ptr<const BlobFile>> files_;  // the latest used first
};

}  // namespace prefetch
