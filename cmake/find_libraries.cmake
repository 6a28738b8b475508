# For libraries that have no CMake package, or one that insists on their programs.

# Defines spool::libNAME if it is found.
function(spool_find_library name header)
  string(TOUPPER SPOOL_LIB${name} prefix)
  find_path(${prefix}_INCLUDE_DIR ${header})
  find_library(${prefix}_LIBRARY ${name})
  if(${prefix}_INCLUDE_DIR AND ${prefix}_LIBRARY AND NOT TARGET spool::lib${name})
    add_library(spool::lib${name} UNKNOWN IMPORTED)
    set_target_properties(spool::lib${name} PROPERTIES
      IMPORTED_LOCATION ${${prefix}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${${prefix}_INCLUDE_DIR})
  endif()
endfunction()

# Sets `result` to the targets of the libraries `names`, and spool_missing_libraries.
function(spool_find_libraries result names headers)
  set(targets "")
  set(missing "")
  foreach(name header IN ZIP_LISTS names headers)
    spool_find_library(${name} ${header})
    list(APPEND targets spool::lib${name})
    if(NOT TARGET spool::lib${name})
      list(APPEND missing lib${name})
    endif()
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
  set(spool_missing_libraries "${missing}" PARENT_SCOPE)
endfunction()

macro(spool_find_data_libraries)
  spool_find_libraries(spool_data_libraries "jpeg;spng;exif;csv;utf8proc"
    "jpeglib.h;spng.h;libexif/exif-data.h;csv.h;utf8proc.h")
endmacro()

macro(spool_find_onnx_libraries)
  spool_find_libraries(spool_onnx_libraries "onnx_proto;protobuf"
    "onnx/onnx_pb.h;google/protobuf/message.h")
endmacro()
