#include "cuda/gpu_arena.hpp"

#include <algorithm>

namespace elbowroom {
namespace {

using Level = GpuAbility::Level;

GpuAbility tested(cuda::Context& context) {
  GpuAbility ability = test_gpu(context);
  if (ability.level == Level::kNothing)
    throw cuda::Unusable(ability.obstacle);
  return ability;
}

} // namespace

GpuArena::GpuArena(cuda::Context& context, HostLanguage& language, const GpuDevice::Settings& own,
                   ArenaSettings settings, std::optional<PinnedTier::Settings> tier)
    : context_(context), ability_(tested(context)), streams_(context),
      pages_(context, streams_, {cuda::Location::kDevice, context.index()}),
      tier_(open_tier(std::move(tier), own.name, settings)),
      device_(own, context, streams_, pages_, tier_.get(), language,
              complete(own.name, std::move(settings))),
      pending_([this](Address block) { arena_.free_block(block); }) {}

std::unique_ptr<PinnedTier> GpuArena::open_tier(std::optional<PinnedTier::Settings> tier,
                                                const std::string& name, ArenaSettings& settings) {
  if (!tier)
    return nullptr;
  if (ability_.level == Level::kPages) {
    settings.why_no_spill = "its self-test failed, since " + ability_.obstacle;
    settings.notify(name + " cannot spill: " + settings.why_no_spill);
    return nullptr;
  }
  tier->is_mappable = ability_.level == Level::kReachableSpills;
  if (!tier->is_mappable)
    settings.notify("host memory cannot be mapped for pages of " + name + " (" + ability_.obstacle +
                    "), so spilling rests on declared accesses alone");
  return std::make_unique<PinnedTier>(context_, streams_, pages_, std::move(*tier));
}

ArenaSettings GpuArena::complete(const std::string& name, ArenaSettings settings) {
  const auto memory = context_.memory();
  if (!memory)
    throw cuda::Unusable(context_.trouble());
  if (settings.recorder != nullptr)
    settings.trace_id = settings.recorder->add_device(name);
  // If the driver does not answer, an allocation will say why.
  settings.available = [this, total = memory->total](Bytes held) {
    const auto now = context_.memory();
    return now ? now->free : beyond(total, held);
  };
  // Spilled blocks need addresses too, and a machine's GPUs share 128 TiB of them.
  settings.address_space = std::clamp(32 * memory->total, 512 * kGiB, 2048 * kGiB);
  return settings;
}

Address GpuArena::allocate(ThreadState& thread, Bytes size, void* stream) {
  // Waiting for another stream is cheaper than spilling what the program has already freed.
  if (!pending_.is_empty())
    pending_.reap(arena_.statistics().in_use + size + 2 * kPageSize > arena_.budget());
  thread.stream_id = streams_.id_of(stream);
  return arena_.allocate(thread, size);
}

void GpuArena::free(Address block) {
  if (!pending_.hold_back(block))
    arena_.free_block(block);
}

void GpuArena::note_use(Address block, cuda::Context& context, void* stream) {
  const auto [range, stream_id] = arena_.block_at(block);
  if (!range.empty() && (&context != &context_ || streams_.id_of(stream) != stream_id))
    pending_.note_use(range.begin, {&context, stream});
}

void GpuArena::freeze(bool may_wait) {
  if (may_wait)
    pending_.reap(true);
  pending_.freeze();
  device_.freeze(may_wait);
}

void GpuArena::thaw() {
  device_.thaw();
  pending_.thaw();
}

void GpuArena::trim() {
  pending_.reap(true);
  arena_.trim();
}

} // namespace elbowroom
