// Users' data, as it lies in their memory and as rows of floats.
#pragma once

#include <span>

#include "compile/device.h"
#include "core/memory.h"
#include "core/thread_pool.h"

namespace kiln {

inline constexpr Index float_bytes = sizeof(float);

bool all_finite(const float* values, Index count);

// One feature of every sample: `reals`, or `integers` in which the least value means missing.
struct Column {
  const double* reals = nullptr;
  const int* integers = nullptr;
  // If positive, the feature is 1 where the integer equals this, and 0 elsewhere.
  int level = 0;
  double center = 0;
  double scale = 1;
};

// Nonzero values, row after row.
struct SparseRows {
  const int* starts = nullptr;
  const int* columns = nullptr;
  const double* values = nullptr;
};

// A view of samples that someone else owns.
struct Source {
  // The argument's name, for messages.
  std::string name;
  Index rows = 0;
  Index width = 0;
  // In the order of a sample's elements; empty if the source is sparse.
  std::vector<Column> columns{};
  SparseRows sparse{};
  // If positive, values must be whole numbers from 0 to one less than this.
  double limit = 0;
  // Whole rows, one after another, to read in place of the columns.
  const float* floats = nullptr;

  // Writes rows as floats. False if one is missing or infinite; throws if one breaks the limit.
  bool read(Range range, float* to) const;
};

// Samples ready to be drawn in any order. Sparse ones stay sparse, and their source must outlive
// this.
class Table {
 public:
  // They are kept in the device's own memory, if it has some to spare.
  Table(const Source& source, Device& device);
  // False if a value is missing or infinite as a float.
  bool finite() const { return finite_; }
  Index rows() const { return source_.rows; }
  Index width() const { return source_.width; }
  // Null if the rows are on the host, from where load() sends them.
  Buffer* resident() const { return resident_.get(); }
  void load(Device& device, Address to, std::span<const Index> rows) const;

 private:
  Source source_;
  HostMemory floats_;
  std::unique_ptr<Buffer> resident_;
  bool finite_ = true;
};

// The inputs, the targets and perhaps the rows' weights.
using Dataset = std::vector<std::shared_ptr<const Table>>;

}  // namespace kiln
