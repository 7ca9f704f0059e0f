// What a session does when it is one of several that train one model.
#include <utility>

#include "core/error.h"
#include "train/session.h"

namespace kiln {

void Session::step(Index rows) {
  if (rows == 0) {
    ++progress_.batches;
    return;
  }
  if (data_.empty() || rows < 0 || rows > std::ssize(order_) - position_)
    fail(ErrorKind::internal, "A step has more rows than the pass.");
  reserve({use_for(rows)});
  run_batches(1, rows);
  if (position_ == std::ssize(order_)) data_.clear();
}

void Session::update(Index rows, double learning_rate) {
  pass_.learning_rate = learning_rate;
  waiting_batches_ = 1;
  waiting_rows_ = rows;
  flush();
}

std::vector<Session::Stored> Session::stored(Shared part) const {
  std::vector<Stored> found;
  for (int i = 0; i < count(weights_); ++i) {
    const Index size = element_count(weights_[i].shape);
    if (part == Shared::gradients && weights_[i].trained)
      found.push_back({gradient_sums_.at(found.size()).get(), size});
    if (part == Shared::statistics && !weights_[i].trained &&
        weights_[i].name.starts_with("running_"))
      found.push_back({arrays_[i][0].get(), size});
  }
  return found;
}

Index Session::size_of_shared(Shared part) const {
  Index total = 0;
  for (const Stored& array : stored(part)) total += array.size;
  return total;
}

void Session::read_shared(Shared part, double* to) {
  for (const auto& [buffer, size] : stored(part)) {
    narrow_.resize(std::max<std::size_t>(narrow_.size(), size));
    device_.read({buffer}, narrow_.data(), size * float_bytes);
    to = std::copy_n(narrow_.data(), size, to);
  }
}

void Session::write_shared(Shared part, const double* from) {
  for (const Stored& array : stored(part)) {
    device_.write_with({array.buffer}, array.size * float_bytes, [&](std::byte* to) {
      std::copy_n(from, array.size, reinterpret_cast<float*>(to));
    });
    from += array.size;
  }
}

// The sums, the number of rows, then the pairs of each ranking.
std::vector<double> Session::take_tally() {
  drain_totals();
  std::vector<double> tally(sums_.size());
  tally.swap(sums_);
  tally.push_back(static_cast<double>(std::exchange(scored_rows_, 0)));
  for (auto& pairs : ranked_) {
    for (const auto& pair : pairs) tally.insert(tally.end(), pair.begin(), pair.end());
    pairs.clear();
  }
  return tally;
}

void Session::add_tally(const std::vector<double>& tally) {
  std::size_t at = 0;
  for (double& sum : sums_) sum += tally.at(at++);
  const auto rows = static_cast<Index>(tally.at(at++));
  scored_rows_ += rows;
  for (auto& pairs : ranked_) {
    for (Index row = 0; row < rows; ++row, at += 2)
      pairs.push_back({static_cast<float>(tally.at(at)), static_cast<float>(tally.at(at + 1))});
  }
}

}  // namespace kiln
