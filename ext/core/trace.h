// What happened and when, kept in bounded memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

namespace prefetch {

// Seconds on the monotonic clock.
double now();

// The names in `name_of` are stored in trace files, and docs/prefetch.md describes them.
enum class Kind : std::uint8_t {
  queued,
  fired,
  read,
  demand,
  warm,
  wasted,
  compute,
  stall,
  // What became of an expert that a layer needed.
  cached,
  staged,
  late,
  evicted,
  unpredicted,
  // A needed expert was in the prediction, cached or not.
  recalled,
};

const char* name_of(Kind kind);

inline constexpr std::int64_t none = -1;

struct Subject {
  std::int64_t gen = none;
  std::int64_t layer = none;
  std::int64_t expert = none;
};

struct Event {
  Kind kind;
  Subject subject;
  double start;
  double end;
  std::uint64_t bytes = 0;
};

// Keeps the newest `capacity` events, and counts the others.
class EventRing {
 public:
  static constexpr std::size_t capacity = 1 << 18;

  struct Contents {
    std::vector<Event> events;  // oldest first
    std::uint64_t dropped;
  };

  void enable(bool on);  // and forget everything
  bool is_enabled() const { return enabled_.load(std::memory_order_relaxed); }
  // Not one that began before `enable`, such as a wrong guess of a step that nobody traced.
  void add(const Event& event);
  Contents copy() const;
  Contents drain();

 private:
  Contents contents() const;

  std::atomic<bool> enabled_ = false;
  mutable std::mutex mutex_;
  std::vector<Event> events_;
  std::uint64_t added_ = 0;
  double enabled_at_ = 0;
};

class Trace {
 public:
  EventRing events;
  EventRing firings;  // hprof, which is switched on apart from the rest

  void instant(Kind kind, Subject subject);
  void fired(Subject subject);

  // The model's time is cut into compute and stalls, each charged to the layer that ends it.
  void step_begins();
  void computed(Subject subject, double until);
  void stalled(Subject subject, double since);

 private:
  std::atomic<double> computing_since_ = 0;
};

}  // namespace prefetch
