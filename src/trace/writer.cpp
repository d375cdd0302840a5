#include "trace/writer.hpp"

namespace elbowroom::trace {

TextId Writer::text(std::string_view text) {
  if (text.empty())
    return 0;
  if (const auto found = texts_.find(text); found != texts_.end())
    return found->second;
  write(Text{text});
  const auto id = static_cast<TextId>(texts_.size() + 1);
  texts_.emplace(text_storage_.emplace_back(text), id);
  return id;
}

StackId Writer::frame(StackId caller, const FrameFacts& facts) {
  const TextId file = text(facts.file);
  const TextId function = text(facts.function);
  const TextId module = text(facts.module);
  const auto [entry, is_new] =
      frames_.try_emplace({caller, file, function, facts.line, facts.instruction, module},
                          static_cast<StackId>(frames_.size() + 1));
  if (is_new)
    write(Frame{caller, file, function, facts.line, facts.is_users, facts.activity, module,
                text(facts.source)});
  return entry->second;
}

DeviceId Writer::add_device(std::string_view name) {
  write(Device{text(name)});
  return device_count_++;
}

Slot Writer::allocate(std::uint64_t key, DeviceId device, Bytes size, StackId stack, Birth birth) {
  auto [entry, is_new] = blocks_.try_emplace(key);
  Slot& slot = entry->second.slot;
  if (!is_new) {
    write(Free{slot});
  } else if (free_slots_.empty()) {
    slot = static_cast<Slot>(blocks_.size() - 1);
  } else {
    slot = free_slots_.back();
    free_slots_.pop_back();
  }
  entry->second.size = size;
  write(Allocate{slot, device, size, stack, birth});
  return slot;
}

std::optional<Writer::Block> Writer::free(std::uint64_t key) {
  const auto found = blocks_.find(key);
  if (found == blocks_.end())
    return std::nullopt;
  const Block block = found->second;
  blocks_.erase(found);
  free_slots_.push_back(block.slot);
  write(Free{block.slot});
  return block;
}

} // namespace elbowroom::trace
