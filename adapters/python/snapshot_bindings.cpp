// What the snapshot importer writes its trace with.

#include "bindings.hpp"
#include "frame_kinds.hpp"
#include "trace/writer.hpp"

#include <fcntl.h>
#include <nanobind/stl/string_view.h>

namespace nb = nanobind;

namespace elbowroom {
namespace {

using namespace trace;

void start_snapshot(Writer* self, int descriptor) {
  new (self) Writer(Descriptor(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), [](const auto& cause) {
    throw BadTrace("cannot be converted in the temporary folder (TMPDIR): " + cause);
  });
  self->write(Start{Source::kSnapshot, 0});
}

} // namespace

void bind_snapshot_writer(nb::module_& module) {
  using Key = std::uint64_t;
  using Name = std::string_view;
  nb::class_<Writer>(module, "SnapshotWriter")
      .def("__init__", start_snapshot)
      .def("add_device", &Writer::add_device)
      .def("python_frame",
           [](Writer& self, StackId caller, Name file, Name function, std::uint32_t line) {
             return self.frame(
                 caller, {file, function, line, is_users_file(file), activity_of(file, function)});
           })
      .def("backward_frame",
           [](Writer& self, StackId caller, Name function) {
             return self.frame(caller, {{}, function, 0, false, Activity::kBackward});
           })
      .def("allocate",
           [](Writer& self, Key key, DeviceId device, Bytes size, StackId stack, bool is_earlier) {
             self.allocate(key, device, size, stack,
                           is_earlier ? Birth::kEarlier : Birth::kAllocated);
           })
      .def("free", [](Writer& self, Key key) { self.free(key); })
      .def("tick", [](Writer& self, std::uint64_t time) { self.write(Tick{time}); })
      .def("pages",
           [](Writer& self, DeviceId device, Bytes reserved) {
             self.write(Pages{device, reserved, 0});
           })
      .def("refusal",
           [](Writer& self, DeviceId device, Bytes request, StackId stack) {
             self.write(Refusal{device, request, stack});
           })
      .def("stranded",
           [](Writer& self, Key key, Bytes size) {
             if (const auto block = self.find(key))
               self.write(Stranded{block->slot, size});
           })
      .def("note", [](Writer& self, Name text) { self.write(Note{self.text(text)}); })
      .def("close", &Writer::close);
}

} // namespace elbowroom
