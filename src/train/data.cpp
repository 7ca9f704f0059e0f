#include "train/data.h"

#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/error.h"
#include "cpu/routines.h"

namespace kiln {
namespace {

// Columns are read in runs long enough to stream, a cache line of floats across.
constexpr Index block_rows = 256;
constexpr Index block_columns = 16;

// The column's values from `first` on, through `buffer` if they need any work.
const double* doubles_of(const Column& column, Index first, Index rows, double* buffer) {
  if (column.reals != nullptr && column.center == 0 && column.scale == 1)
    return column.reals + first;
  const double factor = 1 / column.scale;
  for (Index i = 0; i < rows; ++i) {
    double x = NAN;
    if (column.reals != nullptr) {
      x = column.reals[first + i];
    } else if (const int code = column.integers[first + i];
               code != std::numeric_limits<int>::min()) {
      x = column.level > 0 ? static_cast<int>(code == column.level) : code;
    }
    buffer[i] = (x - column.center) * factor;
  }
  return buffer;
}

bool read_dense(const Source& source, Range range, float* to) {
  const auto interleave = cpu::chosen_instruction_set().f32.interleave;
  double buffers[block_columns][block_rows + 8];
  const double* columns[2 * block_columns];
  bool finite = true;
  for (Index row = range.begin; row < range.end; row += block_rows) {
    const Index rows = std::min(block_rows, range.end - row);
    for (Index first = 0; first < source.width; first += block_columns) {
      const Index some = std::min(block_columns, source.width - first);
      for (Index j = 0; j < some; ++j) {
        columns[j] = doubles_of(source.columns[first + j], row, rows, buffers[j]);
      }
      const Index available = std::min(2 * block_columns, source.width - first);
      for (Index j = some; j < available; ++j) {
        const double* next = source.columns[first + j].reals;
        columns[j] = next == nullptr ? columns[0] : next + row;
      }
      finite &= interleave(columns, some, available, rows,
                           to + (row - range.begin) * source.width + first, source.width);
    }
  }
  return finite;
}

bool read_sparse(const Source& source, Range range, float* to) {
  std::memset(to, 0, range.size() * source.width * sizeof(float));
  const SparseRows& sparse = source.sparse;
  bool finite = true;
  for (Index row = range.begin; row < range.end; ++row, to += source.width) {
    for (int i = sparse.starts[row]; i < sparse.starts[row + 1]; ++i) {
      finite &= std::isfinite(to[sparse.columns[i]] = static_cast<float>(sparse.values[i]));
    }
  }
  return finite;
}

}  // namespace

bool Source::read(Range range, float* to) const {
  const bool finite =
      columns.empty() ? read_sparse(*this, range, to) : read_dense(*this, range, to);
  for (Index i = 0; limit > 0 && i < range.size() * width; ++i) {
    const float x = to[i];
    if (std::isnan(x) || (x >= 0 && x < limit && x == static_cast<float>(static_cast<Index>(x))))
      continue;
    fail(ErrorKind::value, "`", name, "` must hold whole numbers from 0 to ",
         static_cast<Index>(limit) - 1, ", but row ", range.begin + i / width + 1, " has ", x, ".");
  }
  return finite;
}

Table::Table(const Source& source) : source_(source) {
  if (source.columns.empty()) {
    const SparseRows& sparse = source.sparse;
    finite_ = std::all_of(sparse.values, sparse.values + sparse.starts[source.rows],
                          [](double x) { return std::isfinite(static_cast<float>(x)); });
    return;
  }
  const Index bytes = TensorType{DType::f32, {source.rows, source.width}}.bytes();
  require_memory(bytes, text("`", source.name, "`").c_str());
  floats_ = HostMemory(bytes);
  std::atomic<bool> finite{true};
  const int tasks = tasks_for(bytes, 1 << 17);
  parallel(tasks, [&](int task) {
    const Range part = share(source.rows, task, tasks, 16);
    if (!source.read(part, reinterpret_cast<float*>(floats_.data()) + part.begin * source.width)) {
      finite = false;
    }
  });
  finite_ = finite;
}

void Table::load(Device& device, Address to, std::span<const Index> rows) const {
  const Index row_bytes = width() * static_cast<Index>(sizeof(float));
  if (!source_.columns.empty()) return device.write_rows(to, floats_.data(), row_bytes, rows);
  if (floats_.size() < row_bytes) floats_ = HostMemory(row_bytes);
  for (const Index row : rows) {
    source_.read({row, row + 1}, reinterpret_cast<float*>(floats_.data()));
    device.write(to, floats_.data(), row_bytes);
    to.offset += row_bytes;
  }
}

}  // namespace kiln
