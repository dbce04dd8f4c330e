// Reads experts in order and in pieces. All readers share the first expert, so the likeliest
// arrives soonest, and one that turns out to be unwanted costs only the pieces under way.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <thread>

#include "blob_file.h"
#include "trace.h"

namespace prefetch {

// Carries the first error of a background thread to a caller.
class ErrorBox {
 public:
  void put(std::exception_ptr error);
  void raise();  // and empty the box

 private:
  std::mutex mutex_;
  std::exception_ptr error_;
};

class Read {
 public:
  enum class State { pending, done, abandoned, failed };

  struct Order {
    Kind kind;
    Subject subject;
    std::shared_ptr<const Experts> file;
    std::uint64_t stride;
    std::byte* target;            // null to warm the page cache
    std::shared_ptr<void> owner;  // of `target`, kept for as long as a piece may be written
    std::shared_ptr<ErrorBox> errors;
    bool may_be_called_off = false;
  };

  explicit Read(Order what) : order(std::move(what)), length(order.file->length(order.stride)) {}
  State state() const { return state_; }

  const Order order;
  const std::uint64_t length;

 private:
  friend class ReaderPool;  // whose mutex guards these

  std::atomic<State> state_ = State::pending;
  std::uint64_t issued_ = 0, arrived_ = 0;
  int pieces_under_way_ = 0;
  double start_ = 0, end_ = 0;
};

using Reads = std::vector<std::shared_ptr<Read>>;

class ReaderPool {
 public:
  static constexpr int default_readers = 4, max_readers = 256;
  static constexpr std::size_t usual_piece = 512 << 10;

  explicit ReaderPool(Trace& trace) : trace_(trace) {}
  ~ReaderPool() { stop(); }

  void resize(int readers);
  void submit(const Reads& reads);
  void read_urgently(const Reads& reads);  // before all others, submitted or not; returns after
  void read_here(const Reads& reads);      // on the calling thread
  void abandon(Read& read);                // its bytes count as wasted, even if it is done
  void stop();                             // for good; waits only for the pieces under way

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Queue = std::deque<std::shared_ptr<Read>>;

  void enqueue(const Reads& reads, Queue& queue);
  void serve(int number);
  bool read_next_piece(Queue& queue, Lock& lock);
  std::uint64_t piece_length(const Queue& queue) const;
  void report(const Read& read);

  Trace& trace_;
  std::mutex mutex_;
  std::condition_variable work_, finished_, memory_freed_, resized_;
  Queue urgent_, ahead_;
  std::vector<std::span<std::byte>> being_written_;
  std::vector<std::thread> threads_;  // started by the first read
  int readers_ = default_readers;
  double seconds_a_byte_ = 1e-9;  // that a reader has lately taken
  bool is_stopped_ = false;
};

}  // namespace prefetch
