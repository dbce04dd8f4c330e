#include "blob_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace prefetch {
namespace {

using std::to_string;

bool bypass_page_cache(int descriptor) {
#ifdef __APPLE__
  return fcntl(descriptor, F_NOCACHE, 1) == 0 && fcntl(descriptor, F_RDAHEAD, 0) == 0;
#else
  return fcntl(descriptor, F_SETFL, O_DIRECT) == 0;
#endif
}

#ifdef __APPLE__
// F_NOCACHE keeps new pages out of the cache, but those in it are still served. Says whether
// nearly all have gone.
bool evict_pages(int descriptor, std::size_t size) {
  if (size == 0) return true;
  void* const pages = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (pages == MAP_FAILED) return false;
  std::vector<char> states((size - 1) / getpagesize() + 1);
  const bool is_known = msync(pages, size, MS_SYNC | MS_INVALIDATE) == 0 &&
                        mincore(pages, size, states.data()) == 0;
  munmap(pages, size);
  const auto is_cached = [](char state) { return state & MINCORE_INCORE; };
  return is_known && std::ranges::count_if(states, is_cached) <= std::ssize(states) / 100;
}
#endif

std::span<std::byte> aligned_scratch(std::size_t length) {
  thread_local std::vector<std::byte> scratch;
  if (scratch.size() < length + page_size) scratch.resize(length + page_size);
  return {scratch.data() + -reinterpret_cast<std::uintptr_t>(scratch.data()) % page_size, length};
}

}  // namespace

BlobFile::BlobFile(std::string path, PageCache wanted)
    : path_(std::move(path)), wanted_(wanted), page_cache_(wanted) {
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw FileError(errno, path_);
  fstat(descriptor_, &opened_);
#ifdef __APPLE__
  if (wanted != PageCache::keep) {  // it has no posix_fadvise, and so no `drop`
    const bool is_cold = bypass_page_cache(descriptor_) && evict_pages(descriptor_, size());
    page_cache_ = is_cold ? PageCache::bypass : PageCache::keep;
  }
#else
  if (wanted == PageCache::bypass && !bypass_page_cache(descriptor_)) page_cache_ = PageCache::drop;
#endif
  if (page_cache_ == PageCache::drop) drop_pages(0, 0);
}

BlobFile::~BlobFile() { close(descriptor_); }

bool BlobFile::answers_to(const std::string& path, const struct stat& found,
                          PageCache wanted) const {
  return found.st_ino == opened_.st_ino && found.st_dev == opened_.st_dev && wanted == wanted_ &&
         path == path_;
}

void BlobFile::require(std::span<const std::int64_t> experts, std::uint64_t stride) const {
  struct stat status;
  if (fstat(descriptor_, &status) != 0) throw FileError(errno, path_);
  const std::int64_t whole = status.st_size / stride;
  const std::uint64_t rest = status.st_size % stride;
  for (const std::int64_t expert : experts) {
    if (expert == whole && rest) {
      throw std::invalid_argument(path_ + " is too short: it holds " + to_string(rest) +
                                  " of the " + to_string(stride) + " bytes of expert " +
                                  to_string(expert));
    }
    if (expert < 0 || expert >= whole) {
      throw std::invalid_argument("expert id " + to_string(expert) + " is out of range: " + path_ +
                                  " holds " + to_string(whole) + " experts of " +
                                  to_string(stride) + " bytes");
    }
  }
}

void BlobFile::read(std::uint64_t offset, std::size_t length, std::byte* target) const {
  const bool is_aligned =
      (offset | length | reinterpret_cast<std::uintptr_t>(target)) % page_size == 0;
  if (target && (is_aligned || page_cache_ != PageCache::bypass)) {
    read_at_least(offset, length, {target, length});
  } else {
    const std::size_t lead = offset % page_size;
    const auto pages = aligned_scratch((lead + length + page_size - 1) / page_size * page_size);
    read_at_least(offset - lead, lead + length, pages);
    if (target) std::memcpy(target, pages.data() + lead, length);
  }
  if (page_cache_ == PageCache::drop) drop_pages(offset, length);
}

void BlobFile::read_at_least(std::uint64_t offset, std::size_t needed,
                             std::span<std::byte> into) const {
  for (std::size_t done = 0; done < needed;) {
    const ssize_t count = pread(descriptor_, &into[done], into.size() - done, offset + done);
    if (count < 0 && errno != EINTR) throw FileError(errno, path_);
    if (count == 0) {
      throw std::invalid_argument(path_ + " is too short: it shrank while byte " +
                                  to_string(offset + done) + " was to be read");
    }
    done += std::max<ssize_t>(count, 0);
  }
}

void BlobFile::drop_pages([[maybe_unused]] std::uint64_t offset,
                          [[maybe_unused]] std::size_t length) const {
#ifndef __APPLE__
  // Or reading ahead would leave the next expert's pages behind.
  if (length == 0) posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
  posix_fadvise(descriptor_, offset, length, POSIX_FADV_DONTNEED);
#endif
}

std::shared_ptr<const BlobFile> OpenFiles::get(const std::string& path, PageCache wanted) {
  if (path.find('\0') != path.npos) throw std::invalid_argument("path holds a NUL character");
  struct stat found;
  if (stat(path.c_str(), &found) != 0) throw FileError(errno, path);
  if (S_ISDIR(found.st_mode)) throw FileError(EISDIR, path);
  if (!S_ISREG(found.st_mode)) throw std::invalid_argument(path + " is not a regular file");

  std::lock_guard lock(mutex_);
  const auto known = std::ranges::find_if(
      files_, [&](const auto& file) { return file->answers_to(path, found, wanted); });
  if (known == files_.end()) {
    files_.push_front(std::make_shared<BlobFile>(path, wanted));
    if (files_.size() > limit) files_.pop_back();
  } else {
    files_.splice(files_.begin(), files_, known);
  }
  return files_.front();
}

}  // namespace prefetch
