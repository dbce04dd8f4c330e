// Which expert is in which staging row, for each layer's newest generation.
#pragma once

#include <map>
#include <unordered_map>

#include "reader_pool.h"
#include "request.h"

namespace prefetch {

using Record = std::vector<std::int64_t>;  // gen, expert, row, expert, row, ...

class Stager {
 public:
  Trace trace;
  ReaderPool pool{trace};

  // A request has entered the graph.
  void queued(const Request& request);

  // Its prediction is known. Never throws: the layer's next `take` or `fetch` does.
  void stage(const Request& request, const Staging& staging, const Ids& predicted, bool parallel);

  // Empty until all the reads of the layer's newest generation are done.
  Record take(std::int64_t layer);

  // Waits for just the needed experts that are not resident, and reads those not under way.
  Record fetch(const Request& request, const Staging& staging, const Ids& needed);

  // Traces hits, misses and waste for a caller that takes, and reads its misses itself.
  void used(std::int64_t layer, const Ids& needed, const IdSet& resident);

  // Throws for a bad id. `warming_errors` gets what goes wrong later.
  void warm(const std::shared_ptr<const Experts>& file, std::uint64_t stride, const Ids& experts);
  const std::shared_ptr<ErrorBox> warming_errors = std::make_shared<ErrorBox>();

 private:
  struct Placed {
    std::int64_t row;
    std::shared_ptr<Read> read;
  };

  struct Batch {
    std::int64_t gen;
    IdSet predicted, skipped;  // the second as resident
    std::vector<Placed> placed;
    bool is_taken = false;
  };

  // A request made before the layer was last served must be newer than what was served. One made
  // afterwards may count from the start again.
  struct Served {
    std::int64_t gen;
    double time;
    bool by_fetch;  // then the same generation is too late as well
  };

  struct Layer {
    std::optional<Batch> batch;
    std::optional<Served> served;
    std::optional<std::int64_t> awaited_gen;  // queued, but not fired yet
    std::shared_ptr<ErrorBox> errors = std::make_shared<ErrorBox>();
  };

  bool is_stale(const Request& request, const Layer& layer) const;
  Placed place(Kind kind, const Request& request, const Staging& staging, std::int64_t expert,
               std::int64_t row);
  void release(const Placed& placed);
  void discard(std::optional<Batch>& batch);
  void judge(Subject subject, const Batch* batch, bool is_awaited, const Ids& needed,
             const IdSet& resident);

  std::mutex mutex_;
  std::unordered_map<std::int64_t, Layer> layers_;
  std::map<std::byte*, std::shared_ptr<Read>> holders_;  // of rows not yet handed to the caller
};

}  // namespace prefetch
