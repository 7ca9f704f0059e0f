// Operators on strings and tokens.
#include <algorithm>
#include <map>
#include <set>

#include "core/interrupt.h"
#include "onnx/host.h"
#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;

Tensor normalize(C call) {
  const Services& services = call.services();
  const Strings words = call[0].read().strings();
  const auto folded = [&](const Strings& some) {
    return call.flag("is_case_sensitive") ? some : services.change_case(some, false);
  };
  const Strings listed = folded(call.words("stopwords"));
  const std::set<std::string> stopwords(listed.begin(), listed.end());
  const Strings keys = folded(words);
  Strings kept;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (!stopwords.contains(keys[i])) kept.push_back(words[i]);
  }
  const int change = call.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (change != 0) kept = services.change_case(kept, change == 2);
  if (kept.empty()) kept.emplace_back();
  return with_rank(Array({std::ssize(kept)}, kept), call[0].rank());
}

Strings pieces_of(std::string_view rest, const std::string& delimiter, Index cuts) {
  constexpr std::string_view blanks = " \t\n\v\f\r";
  Strings pieces;
  for (;; --cuts) {
    if (delimiter.empty()) {
      rest.remove_prefix(std::min(rest.find_first_not_of(blanks), rest.size()));
      if (rest.empty()) return pieces;
      rest = rest.substr(0, rest.find_last_not_of(blanks) + 1);
    }
    const std::size_t end = delimiter.empty() ? rest.find_first_of(blanks) : rest.find(delimiter);
    pieces.emplace_back(cuts == 0 ? rest : rest.substr(0, end));
    if (cuts == 0 || end == std::string_view::npos) return pieces;
    rest.remove_prefix(end + delimiter.size());
  }
}

Tensors split_strings(C call) {
  const Array x = call[0].read();
  std::vector<Strings> rows;
  Integers counts;
  Index width = 0;
  for (const std::string& word : x.strings()) {
    rows.push_back(pieces_of(word, call.word("delimiter", ""), call.integer("maxsplit", -1)));
    width = std::max(width, counts.emplace_back(std::ssize(rows.back())));
  }
  Shape shape = x.shape();
  shape.push_back(width);
  Strings all(checked_count(shape));
  for (Index i = 0; i < x.size(); ++i) std::ranges::move(rows[i], all.begin() + i * width);
  return {Array(shape, all), Array(Type::i64, x.shape(), counts)};
}

Tensor match_pattern(C call) {
  const Services& services = call.services();
  return Array(Type::boolean, call[0].shape(),
               services.match_whole(call[0].read().strings(), call.word("pattern", "")));
}

// From each n-gram to its number in the pool.
std::map<Strings, Index> gram_numbers(C call) {
  const Strings pool =
      host::cast(call.array(call.has("pool_strings") ? "pool_strings" : "pool_int64s"),
                 Type::string)
          .strings();
  Integers starts = call.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  std::map<Strings, Index> numbers;
  Index number = 0;
  for (int length = 1; length < count(starts); ++length) {
    require(starts[length - 1] >= 0 && starts[length - 1] <= starts[length] &&
                starts[length] <= std::ssize(pool),
            "`ngram_counts` does not fit the pool.");
    for (Index at = starts[length - 1]; at + length <= starts[length]; at += length)
      numbers.emplace(Strings(pool.begin() + at, pool.begin() + at + length), number++);
  }
  return numbers;
}

Tensor count_grams(C call) {
  const Strings tokens = host::cast(call[0].read(), Type::string).strings();
  const auto& numbers = call.memo(gram_numbers);
  const Integers columns = call.integers("ngram_indexes");
  const Reals weights = call.reals("weights");
  const int mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  const Index length = call[0].extent(-1);
  const Index shortest = call.integer("min_gram_length");
  const Index longest =
      std::min(call.integer("max_gram_length"), call.array("ngram_counts").size());
  const Index skips = std::min(call.integer("max_skip_count"), length);
  require(!columns.empty(), "It has no n-grams.");
  Shape shape = call[0].shape();
  const Index width = shape.back() = checked_count({std::ranges::max(columns)}) + 1;
  Reals counts(checked_count(shape));
  for (Index first = 0; first < std::ssize(tokens); ++first) {
    poll_interrupt();
    for (Index skip = 0; skip <= skips; ++skip) {
      Strings gram;
      for (Index at = first % length; at < length && std::ssize(gram) < longest; at += skip + 1) {
        gram.push_back(tokens[first / length * length + at]);
        const auto found = numbers.find(gram);
        if (found == numbers.end() || std::ssize(gram) < shortest || (skip > 0 && gram.size() == 1))
          continue;
        const Index column = checked_index(columns.at(found->second), width);
        const double weight = mode == 0 || weights.empty() ? 1 : weights.at(column);
        double& total = counts[first / length * width + column];
        total = mode == 1 ? weight : total + weight;
      }
    }
  }
  return Array(Type::f32, shape, counts);
}

// clang-format off
constexpr Operator text_table[] = {
    {"StringConcat", [](C call) { return call[0] + call[1]; }},
    {"StringNormalizer", normalize}, {"StringSplit", split_strings},
    {"RegexFullMatch", match_pattern}, {"TfIdfVectorizer", count_grams}};
// clang-format on

}  // namespace

Operators text_operators() { return text_table; }

}  // namespace kiln::onnx
