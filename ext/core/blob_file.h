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
#ifdef __APPLE__
inline constexpr std::size_t page_size = 16384;  // or F_NOCACHE reads through the cache after all
#else
inline constexpr std::size_t page_size = 4096;
#endif

enum class PageCache { keep, drop, bypass };

struct FileError : std::system_error {
  FileError(int number, std::string file)
      : std::system_error(number, std::generic_category(), file), path(std::move(file)) {}
  std::string path;
};

// What reads as a blob does.
class Experts {
 public:
  virtual ~Experts() = default;

  // Throws unless each of these experts is there, whole.
  virtual void require(std::span<const std::int64_t> experts, std::uint64_t stride) const = 0;

  // How much of its row an expert fills.
  virtual std::uint64_t length(std::uint64_t stride) const { return stride; }

  // A part of one expert. With no `target`, the bytes reach only the page cache.
  virtual void read(std::int64_t expert, std::uint64_t stride, std::uint64_t from,
                    std::size_t length, std::byte* target) const = 0;
};

class BlobFile : public Experts {
 public:
  BlobFile(std::string path, PageCache wanted);
  ~BlobFile() override;
  BlobFile(const BlobFile&) = delete;
  BlobFile& operator=(const BlobFile&) = delete;

  // `drop` if the file system refuses `bypass`, and `keep` if macOS will not give up the pages.
  PageCache page_cache() const { return page_cache_; }
  bool answers_to(const std::string& path, const struct stat& found, PageCache wanted) const;

  std::uint64_t size() const { return opened_.st_size; }

  void require(std::span<const std::int64_t> experts, std::uint64_t stride) const override;
  void read(std::int64_t expert, std::uint64_t stride, std::uint64_t from, std::size_t length,
            std::byte* target) const override {
    read(expert * stride + from, length, target);
  }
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
