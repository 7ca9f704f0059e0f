#include "gguf/tokenizer.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <queue>

#include "core/error.h"
#include "core/interrupt.h"

namespace kiln::gguf {
namespace {

// SentencePiece's stand-in for a space.
constexpr std::string_view space_mark = "\xe2\x96\x81";

// Some files fail to mark these as control tokens.
constexpr std::array<std::string_view, 6> text_ends{
    "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>"};

const Value* tokenizer_value(const Metadata& metadata, const char* name) {
  return find(metadata, text("tokenizer.ggml.", name));
}

std::string tokenizer_word(const Metadata& metadata, const char* name, const char* otherwise) {
  const Value* value = tokenizer_value(metadata, name);
  return value != nullptr && count(value->strings) == 1 ? value->strings[0] : otherwise;
}

// Null if the file has none.
const Value* numbers_by_token(const Metadata& metadata, const char* name, Index tokens) {
  const Value* value = tokenizer_value(metadata, name);
  if (value != nullptr && (!value->is_numeric() || value->size() < tokens))
    fail(ErrorKind::file, "`tokenizer.ggml.", name, "` needs a number for each token.");
  return value;
}

std::size_t letter_length(std::string_view text) {
  return std::clamp<std::size_t>(std::countl_one(static_cast<unsigned char>(text[0])), 1,
                                 text.size());
}

// GPT-2's alphabet: a printable byte stands for itself, and the others take letters from 256 on.
struct ByteAlphabet {
  ByteAlphabet() {
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      const int point = printable ? byte : spare++;
      letters[byte] = point < 128 ? std::string(1, static_cast<char>(point))
                                  : std::string{static_cast<char>(0xc0 | point >> 6),
                                                static_cast<char>(0x80 | (point & 63))};
      bytes[letters[byte]] = static_cast<char>(byte);
    }
  }
  std::array<std::string, 256> letters;
  std::unordered_map<std::string_view, char> bytes;
};
const ByteAlphabet& byte_alphabet() {
  static const ByteAlphabet alphabet;
  return alphabet;
}

// Starts from single letters, and joins the pair of neighbours of least cost, the first in a tie,
// while any pair has a finite cost.
template <class Cost>
std::vector<std::string_view> merged(std::string_view text, const Cost& cost) {
  struct Symbol {
    std::string_view piece;
    Index before;
    Index after;
  };
  std::vector<Symbol> symbols;
  for (; !text.empty(); text.remove_prefix(symbols.back().piece.size())) {
    const Index at = std::ssize(symbols);
    symbols.push_back({text.substr(0, letter_length(text)), at - 1, at + 1});
  }
  const Index end = std::ssize(symbols);
  // The cost, the left symbol, and the length of both, by which a stale pair is known.
  using Pair = std::tuple<double, Index, std::size_t>;
  std::priority_queue<Pair, std::vector<Pair>, std::greater<>> pairs;
  const auto joint_length = [&](Index left) -> std::size_t {
    if (left < 0 || symbols[left].piece.empty() || symbols[left].after == end) return 0;
    return symbols[left].piece.size() + symbols[symbols[left].after].piece.size();
  };
  const auto offer = [&](Index left) {
    if (joint_length(left) == 0) return;
    const double price = cost(symbols[left].piece, symbols[symbols[left].after].piece);
    if (price < INFINITY) pairs.emplace(price, left, joint_length(left));
  };
  for (Index left = 0; left < end; ++left) offer(left);
  for (Index turn = 1; !pairs.empty(); ++turn) {
    if (turn % 65536 == 0) poll_interrupt();
    const auto [price, left, length] = pairs.top();
    pairs.pop();
    if (joint_length(left) != length) continue;
    Symbol& right = symbols[symbols[left].after];
    symbols[left] = {{symbols[left].piece.data(), length}, symbols[left].before, right.after};
    right.piece = {};
    if (right.after != end) symbols[right.after].before = left;
    offer(symbols[left].before);
    offer(left);
  }
  std::vector<std::string_view> pieces;
  for (Index at = 0; at != end; at = symbols[at].after) pieces.push_back(symbols[at].piece);
  return pieces;
}

}  // namespace

Tokenizer::Tokenizer(const Metadata& metadata) : metadata_(metadata) {
  const std::string model = tokenizer_word(metadata, "model", "");
  const Value* tokens = tokenizer_value(metadata, "tokens");
  if (tokens == nullptr || tokens->strings.empty())
    fail(ErrorKind::file, "The file has no tokeniser.");
  if (model != "llama" && model != "gpt2") {
    fail(ErrorKind::file, "The file's tokeniser is ", shown(model),
         ", but only `llama` (SentencePiece) and `gpt2` (byte-level BPE) are supported.");
  }
  pieces_ = &tokens->strings;
  scores_ = numbers_by_token(metadata, "scores", size());
  const Value* kinds = numbers_by_token(metadata, "token_type", size());
  numbers_.reserve(size());
  for (int token = 0; token < size(); ++token) {
    const std::string& piece = (*pieces_)[token];
    double given = kinds == nullptr ? 1 : kinds->number(token);
    if (std::ranges::count(text_ends, piece) > 0) given = control;
    const Kind kind = kinds_.emplace_back(
        given >= 1 && given <= 6 ? static_cast<Kind>(static_cast<int>(given)) : normal);
    numbers_[piece] = token;
    if (kind >= unknown && kind <= user_defined && !piece.empty())
      specials_[static_cast<unsigned char>(piece[0])].push_back(token);
  }
  space_first_ = model == "llama" && flag("add_space_prefix", true);
  const Value* name = gguf::find(metadata, "general.name");
  std::string lower = name != nullptr && count(name->strings) == 1 ? name->strings[0] : "";
  for (char& letter : lower) letter = static_cast<char>(std::tolower(letter & 255));
  specials_take_spaces_ = lower.find("phi-3") != lower.npos || lower.find("phi3") != lower.npos;
  if (model == "llama") return;
  word_rule_ = tokenizer_word(metadata, "pre", "");
  if (word_rule_.empty()) word_rule_ = "default";
  const Value* merges = tokenizer_value(metadata, "merges");
  if (merges == nullptr) fail(ErrorKind::file, "The file lacks `tokenizer.ggml.merges`.");
  merge_ranks_.reserve(merges->strings.size());
  for (int rank = 0; rank < count(merges->strings); ++rank)
    merge_ranks_.emplace(merges->strings[rank], rank);
}

int Tokenizer::find(std::string_view piece) const {
  const auto found = numbers_.find(piece);
  return found == numbers_.end() ? -1 : found->second;
}

bool Tokenizer::flag(const char* name, bool otherwise) const {
  return whole_number(metadata_, text("tokenizer.ggml.", name), otherwise ? 1 : 0) != 0;
}

int Tokenizer::token_number(const char* name, Index otherwise) const {
  const std::string key = text("tokenizer.ggml.", name, "_token_id");
  const Index token = whole_number(metadata_, key, word_rule_.empty() ? otherwise : -1);
  if (token < 0 || token >= size())
    fail(ErrorKind::file, "`", key, "` is missing or names no token.");
  return static_cast<int>(token);
}

// Where special tokens overlap in the text, the longest wins.
std::vector<Tokenizer::Match> Tokenizer::special_matches(std::string_view text,
                                                         bool parse_special) const {
  std::vector<Match> matches;
  for (Index at = 0; at < std::ssize(text); ++at) {
    for (const int token : specials_[static_cast<unsigned char>(text[at])]) {
      if ((parse_special || kinds_[token] == user_defined) &&
          text.substr(at).starts_with((*pieces_)[token]))
        matches.push_back({at, token});
    }
  }
  const auto length = [&](const Match& match) { return std::ssize((*pieces_)[match.token]); };
  std::ranges::stable_sort(matches, std::greater(), length);
  std::vector<bool> taken(text.size());
  std::vector<Match> kept;
  for (const Match& match : matches) {
    if (taken[match.at] || taken[match.at + length(match) - 1]) continue;
    std::fill_n(taken.begin() + match.at, length(match), true);
    kept.push_back(match);
  }
  std::ranges::sort(kept, {}, &Match::at);
  return kept;
}

void Tokenizer::add_sentence(std::string_view text, Tokens& tokens) const {
  std::string marked(space_first_ ? space_mark : "");
  for (const char& letter : text)
    marked += letter == ' ' ? space_mark : std::string_view(&letter, 1);
  const auto cost = [&](std::string_view left, std::string_view right) -> double {
    const int token = find({left.data(), left.size() + right.size()});
    if (token < 0) return INFINITY;
    return scores_ == nullptr ? 0 : -scores_->number(token);
  };
  for (const std::string_view piece : merged(marked, cost)) {
    if (const int token = find(piece); token >= 0) {
      tokens.push_back(token);
      continue;
    }
    for (const unsigned char byte : piece) {
      constexpr const char* digits = "0123456789ABCDEF";
      const int token = find(std::string{'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'});
      tokens.push_back(token >= 0 ? token : token_number("unknown", 0));
    }
  }
}

void Tokenizer::add_words(std::string_view text, const Options& options, Tokens& tokens) const {
  std::string word;
  std::string pair;
  const auto cost = [&](std::string_view left, std::string_view right) -> double {
    const auto found = merge_ranks_.find(pair.assign(left).append(" ").append(right));
    return found == merge_ranks_.end() ? INFINITY : static_cast<double>(found->second);
  };
  const auto add = [&](std::string_view piece) {
    const int token = find(piece);
    if (token >= 0) tokens.push_back(token);
    return token >= 0;
  };
  for (const Index length : options.words(text)) {
    poll_interrupt();
    word.clear();
    for (const unsigned char byte : text.substr(0, length)) word += byte_alphabet().letters[byte];
    text.remove_prefix(length);
    if (options.whole_words && add(word)) continue;
    for (std::string_view piece : merged(word, cost)) {
      if (add(piece)) continue;
      for (; !piece.empty(); piece.remove_prefix(letter_length(piece))) {
        add(piece.substr(0, letter_length(piece)));
      }
    }
  }
}

Tokens Tokenizer::encode(std::string_view text, const Options& options) const {
  Tokens tokens;
  if (options.add_special && flag("add_bos_token", word_rule_.empty() || options.starts_by_default))
    tokens.push_back(token_number("bos", 1));
  Index done = 0;
  const auto add_until = [&](Index end) {
    if (end <= done) return;
    const std::string_view plain = text.substr(done, end - done);
    word_rule_.empty() ? add_sentence(plain, tokens) : add_words(plain, options, tokens);
  };
  for (const auto& [at, token] : special_matches(text, options.parse_special)) {
    add_until(at);
    tokens.push_back(token);
    const std::string& piece = (*pieces_)[token];
    done = at + std::ssize(piece);
    if (specials_take_spaces_ && piece != "<s>" && piece != "<unk>" && piece != "<|endoftext|>")
      done = static_cast<Index>(std::min(text.size(), text.find_first_not_of(" \t\n\v\f\r", done)));
  }
  add_until(std::ssize(text));
  if (options.add_special && flag("add_eos_token", false)) tokens.push_back(token_number("eos", 2));
  return tokens;
}

std::string Tokenizer::spelling(int token) const {
  std::string_view piece = (*pieces_)[token];
  if (kinds_[token] == byte && piece.size() == 6) {
    int value = 0;
    std::from_chars(&piece[3], &piece[5], value, 16);
    return {static_cast<char>(value)};
  }
  if (kinds_[token] != normal) return std::string(piece);
  std::string spelled;
  for (; !piece.empty(); piece.remove_prefix(letter_length(piece))) {
    const std::string_view letter = piece.substr(0, letter_length(piece));
    const auto found = byte_alphabet().bytes.find(letter);
    if (word_rule_.empty() || found == byte_alphabet().bytes.end()) {
      spelled += word_rule_.empty() && letter == space_mark ? " " : letter;
    } else {
      spelled += found->second;
    }
  }
  return spelled;
}

std::string Tokenizer::decode(std::span<const int> tokens, bool special, bool trim) const {
  std::string text;
  bool starts = trim && space_first_;
  for (const int token : tokens) {
    const Kind kind = kinds_[token];
    const bool is_special = kind >= unknown && kind <= user_defined;
    const std::string piece = spelling(token);
    if (special || kind == normal || kind == byte || kind == user_defined)
      text.append(piece, starts && !is_special && piece.starts_with(' ') ? 1 : 0);
    starts =
        trim && space_first_ && is_special && (special || kind == user_defined || text.empty());
  }
  return text;
}

}  // namespace kiln::gguf
