// The Python functions. moetui_prefetch/_native.pyi describes them.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "arrays.h"
#include "scattered.h"
#include "stager.h"
#include "widened.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace prefetch {
namespace {

// Never destroyed: MLX's threads may still fire a callback while the process exits.
Stager& stager = *new Stager;
OpenFiles& files = *new OpenFiles;

constexpr std::array page_cache_names{"keep", "drop", "bypass"};
std::atomic<PageCache> page_cache = PageCache::keep;

// A reader may free memory that Python owns, for which it needs the GIL while it holds our locks.
using WithoutGil = nb::gil_scoped_release;

std::shared_ptr<const BlobFile> open_blob(nb::handle path, PageCache wanted) {
  const nb::bytes name(nb::module_::import_("os").attr("fsencode")(path));
  const std::string text(name.c_str(), name.size());
  WithoutGil released;
  return files.get(text, wanted);
}

// What Python knows as Scattered. Reads under way share the experts, and may outlive it.
struct ScatteredHandle {
  std::shared_ptr<const Scattered> experts;
};

using ExtentList = std::vector<std::tuple<nb::object, std::uint64_t, std::uint64_t, std::uint64_t>>;

void make_scattered(ScatteredHandle* self, const std::vector<ExtentList>& given) {
  std::vector<std::vector<Scattered::Extent>> experts;
  for (const ExtentList& extents : given) {
    auto& own = experts.emplace_back();
    for (const auto& [path, offset, length, place] : extents) {
      own.push_back({open_blob(path, page_cache), offset, length, place});
    }
  }
  new (self) ScatteredHandle{std::make_shared<const Scattered>(std::move(experts))};
}

std::shared_ptr<const Experts> experts_in(nb::handle path) {
  if (nb::isinstance<ScatteredHandle>(path)) return nb::cast<ScatteredHandle&>(path).experts;
  return open_blob(path, page_cache);
}

IdSet set_of(nb::iterable ids, const char* name) {
  IdSet set;
  for (nb::handle id : ids) {
    std::int64_t number;
    if (!nb::try_cast(id, number))
      throw nb::type_error((std::string(name) + " must hold integers").c_str());
    set.insert(number);
  }
  return set;
}

Request make_request(const mx::array& staging, std::int64_t layer, std::int64_t gen,
                     nb::handle path, std::int64_t stride, nb::iterable resident,
                     const std::optional<Ids>& rows, std::optional<std::int64_t> cap) {
  const double made = now();
  if (layer < 0)
    throw std::invalid_argument("layer must be 0 or more, not " + std::to_string(layer));
  const std::uint64_t bytes = checked_stride(stride);
  Ids usable = checked_rows(staging_rows(staging, bytes), rows, cap);
  return {layer,
          gen,
          experts_in(path),
          bytes,
          set_of(resident, "resident"),
          std::move(usable),
          made};
}

mx::array on_complete(const mx::array& expert_ids, nb::handle path, std::int64_t stride,
                      bool do_read, mx::StreamOrDevice stream) {
  stager.warming_errors->raise();
  const std::uint64_t bytes = do_read ? checked_stride(stride) : 0;
  const auto file = do_read ? open_blob(path, PageCache::keep) : nullptr;
  const auto prepare = [file, bytes](const std::vector<mx::array>& inputs) -> Task {
    return [file, bytes, ids = ids_reader(inputs[0])] {
      if (file) stager.warm(file, bytes, ids());
    };
  };
  return when_computed("PrefetchOnComplete", {flat_ids(expert_ids, stream)}, prepare, stream);
}

mx::array into_staging(const mx::array& staging, const mx::array& expert_ids, std::int64_t layer,
                       std::int64_t gen, nb::handle path, std::int64_t stride,
                       nb::iterable resident, std::int64_t cap, bool parallel,
                       mx::StreamOrDevice stream, const std::optional<Ids>& rows) {
  const mx::array ids = flat_ids(expert_ids, stream);
  const auto request = std::make_shared<const Request>(
      make_request(staging, layer, gen, path, stride, resident, rows, cap));
  const auto prepare = [request, parallel](const std::vector<mx::array>& inputs) -> Task {
    return [request, parallel, ids = ids_reader(inputs[0]), memory = staging_memory(inputs[1])] {
      stager.stage(*request, memory, ids(), parallel);
    };
  };
  {
    WithoutGil released;
    stager.queued(*request);
  }
  return when_computed("PrefetchIntoStaging", {ids, staging}, prepare, stream);
}

Record fetch(mx::array staging, const Ids& experts, std::int64_t layer, std::int64_t gen,
             nb::handle path, std::int64_t stride, nb::iterable resident,
             const std::optional<Ids>& rows) {
  const Request request = make_request(staging, layer, gen, path, stride, resident, rows, {});
  WithoutGil released;
  staging.eval();
  return stager.fetch(request, staging_memory(staging), experts);
}

void configure(std::optional<int> readers, const std::optional<std::string>& wanted) {
  const auto name = std::ranges::find(page_cache_names, wanted.value_or("keep"));
  if (name == page_cache_names.end()) {
    throw std::invalid_argument("page_cache must be keep, drop or bypass, not " + *wanted);
  }
  if (readers) stager.pool.resize(*readers);
  if (wanted) page_cache = static_cast<PageCache>(name - page_cache_names.begin());
}

std::vector<double> firings() {
  std::vector<double> flat;
  for (const Event& event : stager.trace.firings.copy().events) {
    flat.insert(flat.end(), {double(event.subject.gen), double(event.subject.layer), event.start});
  }
  return flat;
}

nb::tuple drain_events() {
  const auto [events, dropped] = stager.trace.events.drain();
  nb::list rows;
  for (const auto& [kind, subject, start, end, bytes] : events) {
    rows.append(nb::make_tuple(name_of(kind), subject.gen, subject.layer, subject.expert, start,
                               end, bytes));
  }
  return nb::make_tuple(rows, dropped);
}

mx::array note_computed(const mx::array& value, std::int64_t layer, std::int64_t gen) {
  const auto prepare = [layer, gen](const std::vector<mx::array>&) -> Task {
    return [layer, gen] { stager.trace.computed({gen, layer}, now()); };
  };
  return when_computed("LayerComputed", {value}, prepare, {});
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const FileError& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path.c_str());
  } catch (const std::invalid_argument& error) {
    PyErr_Format(PyExc_ValueError, "%s", error.what());  // which copes with a path not in UTF-8
  }
}

}  // namespace
}  // namespace prefetch

NB_MODULE(_native, module) {
  using namespace prefetch;
  const auto without_gil = nb::call_guard<WithoutGil>();
  nb::register_exception_translator(translate);

  module.def("prefetch_on_complete", on_complete, "expert_ids"_a, "path"_a, "stride"_a,
             "do_read"_a = true, "stream"_a = nb::none());
  module.def("prefetch_into_staging", into_staging, "staging"_a, "expert_ids"_a, "layer"_a, "gen"_a,
             "path"_a, "stride"_a, "resident"_a, "cap"_a, "parallel"_a = false,
             "stream"_a = nb::none(), nb::kw_only(), "rows"_a = nb::none());
  module.def(
      "prefetch_staging_take", [](std::int64_t layer) { return stager.take(layer); }, "layer"_a,
      without_gil);
  module.def("staging_hprof_enable", [](bool on) { stager.trace.firings.enable(on); }, "on"_a);
  module.def("staging_hprof_now", now);
  module.def("staging_hprof_get", firings);

  module.def("prefetch_staging_fetch", fetch, "staging"_a, "experts"_a, "layer"_a, "gen"_a,
             "path"_a, "stride"_a, "resident"_a, nb::kw_only(), "rows"_a = nb::none());
  nb::class_<ScatteredHandle>(module, "Scattered").def("__init__", make_scattered, "experts"_a);
  module.def("staging_array", aligned_staging, "rows"_a, "stride"_a);
  module.def("staging_configure", configure, nb::kw_only(), "readers"_a = nb::none(),
             "page_cache"_a = nb::none(), without_gil);
  module.def(
      "staging_page_cache",
      [](nb::handle path) {
        return page_cache_names[static_cast<int>(open_blob(path, page_cache)->page_cache())];
      },
      "path"_a);
  module.def("widened_matmul", widened_matmul, "x"_a, "weight"_a);

  module.def("trace_enable", [](bool on) { stager.trace.events.enable(on); });
  module.def("trace_drain", drain_events);
  module.def("trace_step_begins", [] { stager.trace.step_begins(); });
  module.def("trace_computed", note_computed);
  module.def("trace_stalled", [](std::int64_t layer, std::int64_t gen, double since) {
    stager.trace.stalled({gen, layer}, since);
  });
  module.def("trace_used", [](std::int64_t layer, const Ids& experts, nb::iterable resident) {
    const IdSet held = set_of(resident, "resident");
    WithoutGil released;
    stager.used(layer, experts, held);
  });
  module.def("fire_probe", [](std::int64_t times) {
    for (std::int64_t gen = 0; gen < times; ++gen) stager.trace.fired({gen, 0});
  });

  // A forked child has none of the readers to wait for.
  const auto stop = [owner = getpid()] {
    if (getpid() == owner) stager.pool.stop();
  };
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop, without_gil));
}
