#include "reader_pool.h"

#include <algorithm>
#include <functional>
#include <stdexcept>

namespace prefetch {
namespace {

using enum Read::State;

bool overlap(std::span<std::byte> one, std::span<std::byte> other) {
  return std::less()(one.data(), other.data() + other.size()) &&
         std::less()(other.data(), one.data() + one.size());
}

}  // namespace

void ErrorBox::put(std::exception_ptr error) {
  std::lock_guard lock(mutex_);
  if (!error_) error_ = std::move(error);
}

void ErrorBox::raise() {
  std::lock_guard lock(mutex_);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ReaderPool::resize(int readers) {
  if (readers < 1 || readers > max_readers) {
    throw std::invalid_argument("readers must be from 1 to " + std::to_string(max_readers) +
                                ", not " + std::to_string(readers));
  }
  Lock lock(mutex_);
  readers_ = readers;
  work_.notify_all();
  resized_.notify_all();
}

void ReaderPool::submit(const Reads& reads) { enqueue(reads, ahead_); }

void ReaderPool::read_urgently(const Reads& reads) {
  enqueue(reads, urgent_);
  Lock lock(mutex_);
  for (const auto& read : reads) {
    finished_.wait(lock, [&] { return read->state_ != pending || is_stopped_; });
  }
}

void ReaderPool::read_here(const Reads& reads) {
  Queue own(reads.begin(), reads.end());
  Lock lock(mutex_);
  while (!is_stopped_ && read_next_piece(own, lock)) {
  }
}

void ReaderPool::abandon(Read& read) {
  Lock lock(mutex_);
  const Read::State before = read.state_;
  if (before != pending && before != done) return;
  read.state_ = abandoned;
  if (before == done) {
    trace_.events.add({Kind::wasted, read.order.subject, read.start_, read.end_, read.arrived_});
  } else if (read.pieces_under_way_ == 0) {
    report(read);
  }
  finished_.notify_all();
}

void ReaderPool::stop() {
  Lock lock(mutex_);
  is_stopped_ = true;
  auto threads = std::exchange(threads_, {});
  for (auto* sleepers : {&work_, &finished_, &resized_}) sleepers->notify_all();
  lock.unlock();
  for (auto& thread : threads) thread.join();
}

void ReaderPool::enqueue(const Reads& reads, Queue& queue) {
  if (reads.empty()) return;
  Lock lock(mutex_);
  if (is_stopped_) return;
  while (std::ssize(threads_) < readers_) {
    threads_.emplace_back(&ReaderPool::serve, this, static_cast<int>(threads_.size()));
  }
  queue.insert(queue.end(), reads.begin(), reads.end());
  lock.unlock();
  work_.notify_one();  // which wakes the next, so that the model's own thread pays for only one
}

void ReaderPool::serve(int number) {
  Lock lock(mutex_);
  while (!is_stopped_) {
    if (number >= readers_) {
      resized_.wait(lock);
    } else if (!read_next_piece(urgent_, lock) && !read_next_piece(ahead_, lock)) {
      work_.wait(lock);
    }
  }
}

// False, without ever letting go of the lock, if the queue has nothing left to read.
bool ReaderPool::read_next_piece(Queue& queue, Lock& lock) {
  const auto is_over = [](const Read& read) {
    return read.state_ != pending || read.issued_ == read.length;
  };
  while (!queue.empty() && is_over(*queue.front())) queue.pop_front();
  if (queue.empty()) return false;

  const auto read = queue.front();
  const Read::Order& order = read->order;
  const std::uint64_t from = read->issued_;
  const std::size_t length = std::min(read->length - from, piece_length(queue));
  const auto piece = order.target ? std::span(order.target + from, length) : std::span<std::byte>();
  // An abandoned read may still be writing there, and must not finish after this one.
  if (std::ranges::any_of(being_written_, [&](auto other) { return overlap(piece, other); })) {
    memory_freed_.wait(lock);
    return true;
  }
  being_written_.push_back(piece);
  read->issued_ += length;
  ++read->pieces_under_way_;
  const double began = now();
  if (from == 0) read->start_ = began;

  const bool has_more = read->issued_ < read->length || urgent_.size() + ahead_.size() > 1;
  lock.unlock();
  if (has_more) work_.notify_one();
  bool has_failed = false;
  try {
    order.file->read(order.subject.expert, order.stride, from, length, piece.data());
  } catch (...) {
    order.errors->put(std::current_exception());
    has_failed = true;
  }
  lock.lock();

  being_written_.erase(
      std::ranges::find(being_written_, piece.data(), &std::span<std::byte>::data));
  memory_freed_.notify_all();
  read->end_ = now();
  seconds_a_byte_ += ((read->end_ - began) / length - seconds_a_byte_) *
                     std::min(1.0, double(length) / usual_piece) / 4;
  read->arrived_ += has_failed ? 0 : length;
  --read->pieces_under_way_;
  const bool is_whole = read->arrived_ == read->length;
  if (read->state_ == pending && (has_failed || is_whole)) {
    if (is_whole) report(*read);  // first, so that whoever sees it done finds it in the trace
    read->state_ = is_whole ? done : failed;
    finished_.notify_all();
  } else if (read->state_ == abandoned && read->pieces_under_way_ == 0) {
    report(*read);
  }
  return true;
}

// Each piece costs a system call and an interrupt, so pieces grow with the backlog. But what is
// needed at once has to wait behind the pieces of a wrong guess, so on a slow disk those are small.
std::uint64_t ReaderPool::piece_length(const Queue& queue) const {
  constexpr std::uint64_t unit = 128 << 10, largest = 8 << 20;
  constexpr double guess_seconds = 0.5e-3;
  const Read::Order& order = queue.front()->order;
  const double share = double(queue.size()) * queue.front()->length / readers_;
  const double length =
      order.may_be_called_off && &queue == &ahead_
          ? std::max(share / 32, std::min<double>(guess_seconds / seconds_a_byte_, usual_piece))
          : std::max<double>(share / 4, usual_piece);
  return std::clamp<std::uint64_t>(length, unit, largest) / unit * unit;
}

void ReaderPool::report(const Read& read) {
  if (read.arrived_ == 0) return;
  Event event{read.order.kind, read.order.subject, read.start_, read.end_, read.arrived_};
  trace_.events.add(event);
  if (read.state_ == abandoned) {
    event.kind = Kind::wasted;
    trace_.events.add(event);
  }
}

}  // namespace prefetch
