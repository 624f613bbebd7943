// Generates tokens from a Llama's checkpoint. Usage: generate graphs/models/generate.json CHECKPOINT COUNT TOKEN...
#include <iostream>
#include <normrun/normrun.hpp>
#include <span>
#include <string>
#include <vector>

int main(int count, char** words) try {
  if (count < 5) throw std::invalid_argument("usage: generate GRAPH CHECKPOINT COUNT TOKEN...");
  const std::int64_t new_tokens = std::stoll(words[3]);
  std::vector<std::int64_t> prompt;
  for (const char* word : std::span(words + 4, words + count)) prompt.push_back(std::stoll(word));

  auto inputs = normrun::Tensors::open(words[2]);
  inputs.set("prompt", prompt);
  const std::int64_t capacity = std::ssize(prompt) + new_tokens;
  auto session = normrun::Session::load(words[1], inputs, {.dims = {{"capacity", capacity}}});

  // Each run takes one token, and gives the one that follows.
  for (std::int64_t position = 1; position < capacity; ++position) {
    session.run();
    if (position >= std::ssize(prompt))
      std::cout << session.read({"token"}).values<std::int64_t>("token")[0] << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
