#include "stager.h"

#include <algorithm>
#include <stdexcept>

namespace prefetch {
namespace {

using enum Read::State;

// Without repeats, in order.
Ids all_but(const Ids& experts, const IdSet& left_out) {
  Ids kept;
  IdSet seen;
  for (const std::int64_t expert : experts) {
    if (!left_out.contains(expert) && seen.insert(expert).second) kept.push_back(expert);
  }
  return kept;
}

std::int64_t expert_of(const std::shared_ptr<Read>& read) { return read->order.subject.expert; }

std::byte* address_of(std::int64_t row, const Request& request, const Staging& staging) {
  if (row < 0 || static_cast<std::uint64_t>(row) >= staging.memory.size() / request.stride) {
    throw std::invalid_argument("row " + std::to_string(row) + " lies outside staging");
  }
  return staging.memory.data() + row * request.stride;
}

}  // namespace

void Stager::queued(const Request& request) {
  trace.instant(Kind::queued, {request.gen, request.layer});
  std::lock_guard lock(mutex_);
  layers_[request.layer].awaited_gen = request.gen;
}

void Stager::stage(const Request& request, const Staging& staging, const Ids& predicted,
                   bool parallel) {
  trace.fired({request.gen, request.layer});
  std::unique_lock lock(mutex_);
  Layer& layer = layers_[request.layer];
  if (layer.awaited_gen == request.gen) layer.awaited_gen.reset();
  Reads reads;
  try {
    request.file->require(predicted, request.stride);
    if (is_stale(request, layer)) return;
    discard(layer.batch);
    Batch& batch =
        layer.batch.emplace(Batch{request.gen, {predicted.begin(), predicted.end()}, {}, {}});
    for (const std::int64_t expert : predicted) {
      if (request.resident.contains(expert)) batch.skipped.insert(expert);
    }
    for (const std::int64_t expert : all_but(predicted, request.resident)) {
      if (reads.size() == request.rows.size()) break;
      batch.placed.push_back(
          place(Kind::read, request, staging, expert, request.rows[reads.size()]));
      reads.push_back(batch.placed.back().read);
    }
    if (parallel) return pool.submit(reads);
  } catch (...) {
    layer.errors->put(std::current_exception());
    if (!is_stale(request, layer)) discard(layer.batch);
    return;
  }
  lock.unlock();
  pool.read_here(reads);
}

Record Stager::take(std::int64_t number) {
  std::lock_guard lock(mutex_);
  const auto found = layers_.find(number);
  if (found == layers_.end()) return {};
  Layer& layer = found->second;
  const bool is_ready = layer.batch && !layer.batch->is_taken &&
                        std::ranges::none_of(layer.batch->placed, [](const Placed& placed) {
                          return placed.read->state() == pending;
                        });
  layer.errors->raise();  // second, as a read gives its error before it stops being pending
  if (!is_ready) return {};

  Record record{layer.batch->gen};
  for (const Placed& placed : layer.batch->placed) {
    if (placed.read->state() == done)
      record.insert(record.end(), {expert_of(placed.read), placed.row});
    release(placed);
  }
  layer.batch->is_taken = true;
  layer.served = {layer.batch->gen, now(), false};
  if (!trace.events.is_enabled()) layer.batch.reset();  // it is kept only for `used`
  return record;
}

Record Stager::fetch(const Request& request, const Staging& staging, const Ids& needed) {
  const Subject subject{request.gen, request.layer};
  request.file->require(needed, request.stride);
  const Ids missing = all_but(needed, request.resident);
  std::unique_lock lock(mutex_);
  Layer& layer = layers_[request.layer];
  layer.errors->raise();
  const bool has_batch = layer.batch && layer.batch->gen == request.gen && !layer.batch->is_taken;

  std::vector<Placed> wanted;
  IdSet uncovered(missing.begin(), missing.end()), occupied;
  for (const Placed& placed : has_batch ? std::span(layer.batch->placed) : std::span<Placed>()) {
    const Read::Order& order = placed.read->order;
    const Read::State state = placed.read->state();
    const bool is_here = order.file == request.file && order.stride == request.stride &&
                         order.owner == staging.owner &&
                         order.target == staging.memory.data() + placed.row * request.stride;
    if (is_here && (state == pending || state == done) && uncovered.erase(order.subject.expert)) {
      wanted.push_back(placed);
      occupied.insert(placed.row);
    }
  }
  const Ids free_rows = all_but(request.rows, occupied);
  if (free_rows.size() < uncovered.size()) {
    throw std::invalid_argument(std::to_string(uncovered.size()) + " experts must be read, but " +
                                std::to_string(free_rows.size()) + " staging rows are free");
  }

  judge(subject, has_batch ? &*layer.batch : nullptr, layer.awaited_gen == request.gen, needed,
        request.resident);
  if (has_batch) {
    std::erase_if(layer.batch->placed,
                  [&](const Placed& one) { return occupied.contains(one.row); });
  }
  if (layer.batch && layer.batch->gen <= request.gen) discard(layer.batch);
  layer.served = {request.gen, now(), true};
  auto row = free_rows.begin();
  for (const std::int64_t expert : missing) {
    if (uncovered.contains(expert))
      wanted.push_back(place(Kind::demand, request, staging, expert, *row++));
  }

  Reads outstanding;
  for (const Placed& placed : wanted) {
    if (placed.read->state() == pending) outstanding.push_back(placed.read);
  }
  if (!outstanding.empty()) {
    lock.unlock();
    pool.read_urgently(outstanding);
    trace.stalled(subject, request.made);
    lock.lock();
  }

  Record record{request.gen};
  bool is_whole = true;
  for (const Placed& placed : wanted) {
    is_whole &= placed.read->state() == done;
    record.insert(record.end(), {expert_of(placed.read), placed.row});
    release(placed);
  }
  layer.errors->raise();
  if (!is_whole)
    throw std::runtime_error("the staging rows went to another request during the fetch");
  return record;
}

void Stager::used(std::int64_t number, const Ids& needed, const IdSet& resident) {
  std::lock_guard lock(mutex_);
  Layer& layer = layers_[number];
  if (!layer.batch || !layer.batch->is_taken) {
    // Whatever has been read, the caller does not have it.
    const std::optional<Batch> known =
        layer.batch ? std::optional(
                          Batch{layer.batch->gen, layer.batch->predicted, layer.batch->skipped, {}})
                    : std::nullopt;
    const Subject subject{known ? known->gen : layer.awaited_gen.value_or(none), number};
    return judge(subject, known ? &*known : nullptr, layer.awaited_gen.has_value(), needed,
                 resident);
  }
  judge({layer.batch->gen, number}, &*layer.batch, false, needed, resident);
  const Ids missing = all_but(needed, resident);
  const IdSet served(missing.begin(), missing.end());
  for (const Placed& placed : layer.batch->placed) {
    if (!served.contains(expert_of(placed.read))) pool.abandon(*placed.read);
  }
  layer.batch.reset();
}

void Stager::warm(const std::shared_ptr<const Experts>& file, std::uint64_t stride,
                  const Ids& experts) {
  file->require(experts, stride);
  Reads reads;
  for (const std::int64_t expert : all_but(experts, {})) {
    reads.push_back(std::make_shared<Read>(Read::Order{
        Kind::warm, {.expert = expert}, file, stride, nullptr, nullptr, warming_errors}));
  }
  pool.submit(reads);
}

bool Stager::is_stale(const Request& request, const Layer& layer) const {
  if (layer.batch && !layer.batch->is_taken && request.gen < layer.batch->gen) return true;
  const auto& served = layer.served;
  return served && request.made < served->time &&
         (request.gen < served->gen || (served->by_fetch && request.gen == served->gen));
}

// Whichever layer held the row, or a part of it, loses it from its record.
Stager::Placed Stager::place(Kind kind, const Request& request, const Staging& staging,
                             std::int64_t expert, std::int64_t row) {
  std::byte* const target = address_of(row, request, staging);
  for (auto after = holders_.lower_bound(target + request.stride); after != holders_.begin();) {
    const auto& [start, holder] = *std::prev(after);
    if (!std::less()(target, start + holder->order.stride)) break;
    pool.abandon(*holder);
    holders_.erase(std::prev(after));
  }
  const Layer& layer = layers_[request.layer];
  const bool is_fetched = layer.served && layer.served->by_fetch;
  const Subject subject{request.gen, request.layer, expert};
  auto read = std::make_shared<Read>(Read::Order{kind, subject, request.file, request.stride,
                                                 target, staging.owner, layer.errors, is_fetched});
  holders_[target] = read;
  return {row, std::move(read)};
}

void Stager::release(const Placed& placed) {
  if (placed.read->state() == pending) pool.abandon(*placed.read);
  const auto holder = holders_.find(placed.read->order.target);
  if (holder != holders_.end() && holder->second == placed.read) holders_.erase(holder);
}

void Stager::discard(std::optional<Batch>& batch) {
  if (batch && !batch->is_taken) {
    for (const Placed& placed : batch->placed) {
      pool.abandon(*placed.read);
      release(placed);
    }
  }
  batch.reset();
}

void Stager::judge(Subject subject, const Batch* batch, bool is_awaited, const Ids& needed,
                   const IdSet& resident) {
  if (!trace.events.is_enabled()) return;
  std::unordered_map<std::int64_t, Read::State> states;
  for (const Placed& placed : batch ? std::span(batch->placed) : std::span<const Placed>()) {
    states[expert_of(placed.read)] = placed.read->state();
  }
  for (const std::int64_t expert : all_but(needed, {})) {
    const bool is_predicted = batch && batch->predicted.contains(expert);
    const auto read = states.find(expert);
    const Read::State state = read == states.end() ? pending : read->second;
    const Kind outcome = resident.contains(expert) ? Kind::cached
                         : !is_predicted           ? (is_awaited ? Kind::late : Kind::unpredicted)
                         : state == done           ? Kind::staged
                         : state == abandoned || batch->skipped.contains(expert) ? Kind::evicted
                                                                                 : Kind::late;
    subject.expert = expert;
    trace.instant(outcome, subject);
    if (is_predicted) trace.instant(Kind::recalled, subject);
  }
}

}  // namespace prefetch
