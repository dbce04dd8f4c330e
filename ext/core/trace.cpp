#include "trace.h"

#include <algorithm>
#include <chrono>

namespace prefetch {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

const char* name_of(Kind kind) {
  static constexpr const char* names[] = {
      "queued", "fired",  "read",   "demand", "warm",    "wasted",      "compute",
      "stall",  "cached", "staged", "late",   "evicted", "unpredicted", "recalled",
  };
  static_assert(std::size(names) == static_cast<std::size_t>(Kind::recalled) + 1);
  return names[static_cast<std::size_t>(kind)];
}

void EventRing::enable(bool on) {
  std::lock_guard lock(mutex_);
  enabled_at_ = now();
  enabled_ = on;
  events_ = std::vector<Event>();
  events_.reserve(on ? capacity : 0);  // so that no event pays for a move of all the others
  added_ = 0;
}

void EventRing::add(const Event& event) {
  if (!is_enabled()) return;
  std::lock_guard lock(mutex_);
  if (!is_enabled() || event.start < enabled_at_) return;
  if (events_.size() < capacity) {
    events_.push_back(event);
  } else {
    events_[added_ % capacity] = event;
  }
  ++added_;
}

EventRing::Contents EventRing::copy() const {
  std::lock_guard lock(mutex_);
  return contents();
}

EventRing::Contents EventRing::drain() {
  std::lock_guard lock(mutex_);
  Contents all = contents();
  events_.clear();
  added_ = 0;
  return all;
}

EventRing::Contents EventRing::contents() const {
  Contents all{events_, added_ - events_.size()};
  if (all.dropped) std::ranges::rotate(all.events, all.events.begin() + added_ % capacity);
  return all;
}

void Trace::instant(Kind kind, Subject subject) {
  if (!events.is_enabled()) return;
  const double time = now();
  events.add({kind, subject, time, time});
}

void Trace::fired(Subject subject) {
  const double time = now();
  events.add({Kind::fired, subject, time, time});
  firings.add({Kind::fired, subject, time, time});
}

void Trace::step_begins() { computing_since_ = now(); }

void Trace::computed(Subject subject, double until) {
  const double since = computing_since_.exchange(until);
  if (0 < since && since < until) events.add({Kind::compute, subject, since, until});
}

void Trace::stalled(Subject subject, double since) {
  computed(subject, since);
  const double until = now();
  computing_since_ = until;
  events.add({Kind::stall, subject, since, until});
}

}  // namespace prefetch
