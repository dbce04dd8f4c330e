// Drives the core without MLX, to be run under the sanitizers: core_test FOLDER
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <numeric>
#include <random>

#include "stager.h"

using namespace prefetch;

#define CHECK(condition) \
  ((condition) ? void() : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

namespace {

constexpr std::int64_t experts = 8;
// Several pieces long, and one that no direct read can take as it is.
constexpr std::uint64_t even_stride = 2 * ReaderPool::usual_piece + page_size;
constexpr std::uint64_t odd_stride = ReaderPool::usual_piece + 1001;

std::string folder;

std::vector<std::byte> bytes_of(std::int64_t expert, std::uint64_t stride) {
  std::vector<std::byte> bytes(stride);
  for (std::size_t at = 0; at < stride; at += 509) bytes[at] = std::byte(expert * 31 + at / 509);
  bytes.back() = std::byte(expert + 1);
  return bytes;
}

struct Rig {
  explicit Rig(std::uint64_t bytes, PageCache page_cache = PageCache::keep) : stride(bytes) {
    std::ofstream out(path, std::ios::binary | std::ios::trunc);
    for (std::int64_t expert = 0; expert < experts; ++expert) {
      contents.push_back(bytes_of(expert, stride));
      out.write(reinterpret_cast<const char*>(contents.back().data()), stride);
    }
    out.close();
    file = std::make_shared<BlobFile>(path, page_cache);
    stager.trace.events.enable(true);
  }

  // Exactly as large as its rows, so that the address sanitizer sees a stray byte.
  Staging staging(std::int64_t rows) const {
    const auto memory = std::make_shared<std::vector<std::byte>>(rows * stride);
    return {*memory, memory};
  }

  Request request(std::int64_t layer, std::int64_t gen, Ids rows, IdSet resident = {}) const {
    return {layer, gen, file, stride, std::move(resident), std::move(rows), now()};
  }

  Record wait_for(std::int64_t layer) {
    for (;; std::this_thread::yield()) {
      if (Record record = stager.take(layer); !record.empty()) return record;
    }
  }

  bool holds(const Staging& staging, const Record& record) const {
    for (std::size_t at = 1; at < record.size(); at += 2) {
      const auto& expected = contents[record[at]];
      if (!std::equal(expected.begin(), expected.end(), &staging.memory[record[at + 1] * stride]))
        return false;
    }
    return true;
  }

  std::string path = folder + "/layer.blob";
  std::uint64_t stride;
  std::vector<std::vector<std::byte>> contents;
  std::shared_ptr<const BlobFile> file;
  Stager stager;
};

bool throws(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::invalid_argument&) {
    return true;
  }
  return false;
}

void stages_in_order_up_to_the_cap() {
  for (const auto page_cache : {PageCache::keep, PageCache::drop, PageCache::bypass}) {
    for (const auto stride : {even_stride, odd_stride}) {
      Rig rig(stride, page_cache);
      for (const bool parallel : {false, true}) {
        const Staging staging = rig.staging(3);
        rig.stager.stage(rig.request(0, 4, {0, 1, 2}, {5}), staging, {7, 5, 7, 0, 3, 2}, parallel);
        const Record record = rig.wait_for(0);
        CHECK(record == Record({4, 7, 0, 0, 1, 3, 2}));
        CHECK(rig.holds(staging, record));
      }
    }
  }
}

void the_last_request_for_a_row_wins() {
  Rig rig(even_stride);
  const Staging staging = rig.staging(2);
  for (std::int64_t gen = 0; gen < 60; ++gen) {
    rig.stager.stage(rig.request(0, gen, {0, 1}), staging, {gen % experts, (gen + 3) % experts},
                     true);
    if (gen % 4 < 3) continue;
    const Record record = rig.wait_for(0);
    CHECK(record[0] == gen && record.size() == 5);
    CHECK(rig.holds(staging, record));
  }
}

void threads_fetch_what_they_need_whatever_was_predicted() {
  Rig rig(odd_stride);
  std::vector<std::thread> layers;
  for (std::int64_t layer = 0; layer < 3; ++layer) {
    layers.emplace_back([&rig, layer] {
      std::mt19937 random(layer);
      const auto any = [&] { return std::int64_t(random() % experts); };
      const Staging staging = rig.staging(3);
      for (std::int64_t gen = 0; gen < 40; ++gen) {
        const Request request = rig.request(layer, gen, {0, 1, 2});
        rig.stager.queued(request);
        // As on Metal, the callback may come before, during or after the fetch.
        std::thread callback([&, ids = Ids{any(), any(), any()}] {
          rig.stager.stage(request, staging, ids, gen % 2);
        });
        if (gen % 3) std::this_thread::yield();
        const Ids needed{gen % experts, (gen + 1) % experts};
        const Record record = rig.stager.fetch(rig.request(layer, gen, {0, 1, 2}), staging, needed);
        callback.join();
        CHECK(record.size() == 5 &&
              IdSet({record[1], record[3]}) == IdSet(needed.begin(), needed.end()));
        CHECK(rig.holds(staging, record));
        rig.stager.pool.resize(1 + random() % 5);
        rig.stager.trace.events.drain();
      }
    });
  }
  for (auto& thread : layers) thread.join();
}

void every_byte_read_is_used_or_wasted() {
  Rig rig(even_stride);
  const Staging staging = rig.staging(4);
  for (std::int64_t gen = 0; gen < 30; ++gen) {
    rig.stager.stage(rig.request(0, gen, {0, 1, 2, 3}), staging, {0, 1, 2, 3}, gen % 3);
    rig.stager.fetch(rig.request(0, gen, {0, 1, 2, 3}), staging, {gen % 4, 7});
  }
  rig.stager.pool.stop();
  std::map<Kind, std::uint64_t> bytes;
  for (const Event& event : rig.stager.trace.events.copy().events) bytes[event.kind] += event.bytes;
  CHECK(bytes[Kind::demand] == 30 * rig.stride);
  CHECK(bytes[Kind::read] - bytes[Kind::wasted] == 30 * rig.stride);
}

void errors_reach_the_caller() {
  Rig rig(odd_stride);
  const Staging staging = rig.staging(2);
  rig.stager.stage(rig.request(0, 1, {0, 2}), staging, {1, 2}, true);
  CHECK(throws([&] { rig.stager.take(0); }));
  rig.stager.stage(rig.request(0, 2, {0, 1}), staging, {1, experts}, true);
  CHECK(throws([&] { rig.stager.take(0); }));
  CHECK(rig.stager.take(0).empty());

  // The file shrinks after its size was checked.
  CHECK(truncate(rig.path.c_str(), rig.stride + 5) == 0);
  const auto errors = std::make_shared<ErrorBox>();
  const auto read = std::make_shared<Read>(Read::Order{Kind::read,
                                                       {.expert = 1},
                                                       rig.file,
                                                       rig.stride,
                                                       staging.memory.data(),
                                                       staging.owner,
                                                       errors});
  rig.stager.pool.read_urgently({read});
  CHECK(read->state() == Read::State::failed);
  CHECK(throws([&] { errors->raise(); }));
}

void memory_outlives_its_owner_and_the_pool_stops_with_reads_in_flight() {
  Rig rig(even_stride);
  for (std::int64_t gen = 0; gen < 20; ++gen) {
    rig.stager.stage(rig.request(gen % 5, gen, {0, 1, 2}), rig.staging(3), {0, 1, 2}, true);
    rig.stager.warm(rig.file, rig.stride, {3, 4});
  }
  rig.stager.pool.stop();
  rig.stager.stage(rig.request(9, 0, {0}), rig.staging(1), {0}, true);
  CHECK(rig.stager.take(9).empty());
}

void the_ring_keeps_the_newest() {
  EventRing ring;
  ring.enable(true);
  const std::int64_t count = EventRing::capacity + 5;
  for (std::int64_t gen = 0; gen < count; ++gen) ring.add({Kind::fired, {gen}, now(), now()});
  const auto [events, dropped] = ring.drain();
  CHECK(dropped == 5 && events.size() == EventRing::capacity);
  CHECK(events.front().subject.gen == 5 && events.back().subject.gen == count - 1);
  CHECK(ring.copy().events.empty());
}

void the_ring_ignores_a_read_that_was_already_under_way() {
  EventRing ring;
  const double before = now() - 1;
  ring.enable(true);
  ring.add({Kind::read, {}, before, now()});
  const auto [events, dropped] = ring.drain();
  CHECK(events.empty() && dropped == 0);
}

}  // namespace

int main(int, char** words) {
  folder = words[1];
  stages_in_order_up_to_the_cap();
  the_last_request_for_a_row_wins();
  threads_fetch_what_they_need_whatever_was_predicted();
  every_byte_read_is_used_or_wasted();
  errors_reach_the_caller();
  memory_outlives_its_owner_and_the_pool_stops_with_reads_in_flight();
  the_ring_keeps_the_newest();
  the_ring_ignores_a_read_that_was_already_under_way();
  std::puts("all held");
}
