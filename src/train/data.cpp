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
  if (source.floats != nullptr) {
    std::copy_n(source.floats + range.begin * source.width, range.size() * source.width, to);
    return all_finite(to, range.size() * source.width);
  }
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

void check_limit(const Source& source, Range range, const float* to) {
  const auto& [name, rows, width, columns, sparse, limit, floats] = source;
  for (Index i = 0; limit > 0 && i < range.size() * width; ++i) {
    const float x = to[i];
    if (std::isnan(x) || (x >= 0 && x < limit && x == static_cast<float>(static_cast<Index>(x))))
      continue;
    fail(ErrorKind::value, "`", name, "` must hold whole numbers from 0 to ",
         static_cast<Index>(limit) - 1, ", but row ", range.begin + i / width + 1, " has ", x, ".");
  }
}

}  // namespace

// Written so that compilers vectorise it.
bool all_finite(const float* values, Index count) {
  std::array<float, 16> zeros{};
  for (; count >= 16; count -= 16, values += 16) {
    for (int i = 0; i < 16; ++i) zeros[i] += values[i] * 0;
  }
  const auto finite = [](float x) { return std::isfinite(x); };
  return std::ranges::all_of(zeros, finite) && std::all_of(values, values + count, finite);
}

bool Source::read(Range range, float* to) const {
  std::atomic<bool> finite{true};
  const int tasks = tasks_for(range.size() * width, 1 << 15);
  parallel(tasks, [&](int task) {
    const Range part = share(range.size(), task, tasks, 16);
    const Range own{range.begin + part.begin, range.begin + part.end};
    float* const first = to + part.begin * width;
    if (!(columns.empty() ? read_sparse : read_dense)(*this, own, first)) finite = false;
    check_limit(*this, own, first);
  });
  return finite;
}

Table::Table(const Source& source, Device& device) : source_(source) {
  if (source.columns.empty()) {
    const SparseRows& sparse = source.sparse;
    finite_ = std::all_of(sparse.values, sparse.values + sparse.starts[source.rows],
                          [](double x) { return std::isfinite(static_cast<float>(x)); });
    return;
  }
  const Index bytes = TensorType{DType::f32, {source.rows, source.width}}.bytes();
  // The rest of the device's memory is for the model.
  if (!device.limits().separate_memory ||
      bytes > std::min(device.limits().buffer_bytes, device.free_bytes() / 4)) {
    require_memory(bytes, text("`", source.name, "`").c_str());
    floats_ = HostMemory(bytes);
    finite_ = source.read({0, source.rows}, reinterpret_cast<float*>(floats_.data()));
    return;
  }
  // Each part is converted while the one before it travels.
  resident_ = device.allocate(bytes);
  const Index row_bytes = source.width * float_bytes;
  const Index step = std::max<Index>(1, staged_bytes / row_bytes);
  for (Index first = 0; first < source.rows; first += step) {
    const Range part{first, std::min(source.rows, first + step)};
    device.write_with(
        {resident_.get(), first * row_bytes}, part.size() * row_bytes,
        [&](std::byte* to) { finite_ &= source.read(part, reinterpret_cast<float*>(to)); });
  }
}

void Table::load(Device& device, Address to, std::span<const Index> rows) const {
  const Index row_bytes = width() * float_bytes;
  if (!source_.columns.empty()) return device.write_rows(to, floats_.data(), row_bytes, rows);
  device.write_with(to, count(rows) * row_bytes, [&](std::byte* staged) {
    for (int i = 0; i < count(rows); ++i)
      source_.read({rows[i], rows[i] + 1}, reinterpret_cast<float*>(staged + i * row_bytes));
  });
}

}  // namespace kiln
