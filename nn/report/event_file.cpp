#include "nn/report/event_file.h"

#include <bit>
#include <boost/crc.hpp>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace spool::detail {
namespace {

using protozero::pbf_wire_type;
using protozero::tag_and_type;

// Field numbers of the messages Event, SessionLog, Summary and Summary.Value.
enum : uint8_t { wall_time_field = 1, step_field, version_field, summary_field = 5, log_field = 7 };
enum : uint8_t { status_field = 1, value_field = 1, tag_field = 1, simple_value_field = 2 };

template <class Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string masked_crc32c(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return little_endian<uint32_t>(std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xA282EAD8);
}

std::string record_of(double wall_time, FunctionRef<void(protozero::pbf_writer&)> add_fields) {
  std::string message;
  protozero::pbf_writer event(message);
  event.add_double(wall_time_field, wall_time);
  add_fields(event);
  return framed_record(message);
}

void read_summary(protozero::pbf_reader summary, ScalarEvent& scalar) {
  while (summary.next(value_field, pbf_wire_type::length_delimited)) {
    for (protozero::pbf_reader value = summary.get_message(); value.next();) {
      if (value.tag_and_type() == tag_and_type(tag_field, pbf_wire_type::length_delimited)) {
        scalar.name = value.get_string();
      } else if (value.tag_and_type() == tag_and_type(simple_value_field, pbf_wire_type::fixed32)) {
        scalar.value = value.get_float();
      } else {
        value.skip();
      }
    }
  }
}

/// It has no name if the event is no scalar.
ScalarEvent read_event(std::string_view message) {
  ScalarEvent scalar;
  for (protozero::pbf_reader event(message.data(), message.size()); event.next();) {
    const uint32_t field = event.tag_and_type();
    if (field == tag_and_type(wall_time_field, pbf_wire_type::fixed64)) {
      scalar.wall_time = event.get_double();
    } else if (field == tag_and_type(step_field, pbf_wire_type::varint)) {
      scalar.step = event.get_int64();
    } else if (field == tag_and_type(summary_field, pbf_wire_type::length_delimited)) {
      read_summary(event.get_message(), scalar);
    } else {
      event.skip();
    }
  }
  return scalar;
}

}  // namespace

std::string framed_record(const std::string& message) {
  const std::string length = little_endian<uint64_t>(message.size());
  return length + masked_crc32c(length) + message + masked_crc32c(message);
}

std::string event_file_header(double wall_time) {
  constexpr int start = 1;
  return record_of(wall_time,
                   [](auto& event) { event.add_string(version_field, "brain.Event:2"); }) +
         record_of(wall_time, [](auto& event) {
           protozero::pbf_writer(event, log_field).add_enum(status_field, start);
         });
}

std::string event_record(const ScalarEvent& scalar) {
  return record_of(scalar.wall_time, [&](protozero::pbf_writer& event) {
    event.add_int64(step_field, scalar.step);
    protozero::pbf_writer summary(event, summary_field);
    protozero::pbf_writer value(summary, value_field);
    value.add_string(tag_field, scalar.name);
    value.add_float(simple_value_field, scalar.value);
  });
}

bool read_events(std::string_view file, FunctionRef<void(const ScalarEvent&)> visit) try {
  constexpr std::size_t before = 12;
  constexpr std::size_t after = 4;
  while (file.size() >= before + after) {
    uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof length);
    if (length > file.size() - before - after) return false;
    const std::string_view message = file.substr(before, length);
    if (file.substr(before + length, after) != masked_crc32c(message)) return false;
    if (const ScalarEvent scalar = read_event(message); !scalar.name.empty()) visit(scalar);
    file.remove_prefix(before + length + after);
  }
  return file.empty();
} catch (const protozero::exception&) {
  return false;
}

}  // namespace spool::detail
