#include "request.h"

#include <numeric>
#include <stdexcept>

namespace prefetch {

using std::to_string;

std::uint64_t checked_stride(std::int64_t stride) {
  if (stride <= 0) throw std::invalid_argument("stride must be positive, not " + to_string(stride));
  return stride;
}

Ids checked_rows(std::int64_t available, const std::optional<Ids>& chosen,
                 std::optional<std::int64_t> cap) {
  const std::int64_t offered = chosen ? std::ssize(*chosen) : available;
  const std::int64_t count = cap.value_or(offered);
  if (count < 0) throw std::invalid_argument("cap must be 0 or more, not " + to_string(count));
  if (count > offered) {
    throw std::invalid_argument("cap is " + to_string(count) + ", but there are only " +
                                to_string(offered) + " staging rows");
  }
  if (!chosen) {
    Ids rows(count);
    std::iota(rows.begin(), rows.end(), 0);
    return rows;
  }
  IdSet seen;
  for (const std::int64_t row : *chosen) {
    if (row < 0 || row >= available) {
      throw std::invalid_argument("row " + to_string(row) + " is out of range: staging has " +
                                  to_string(available) + " rows");
    }
    if (!seen.insert(row).second) {
      throw std::invalid_argument("rows names row " + to_string(row) + " twice");
    }
  }
  return {chosen->begin(), chosen->begin() + count};
}

}  // namespace prefetch
