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

# Sets spool_data_libraries to the targets that spool::data links, and spool_missing_libraries.
function(spool_find_data_libraries)
  set(names jpeg spng exif csv utf8proc)
  set(headers jpeglib.h spng.h libexif/exif-data.h csv.h utf8proc.h)
  set(spool_data_libraries "")
  set(spool_missing_libraries "")
  foreach(name header IN ZIP_LISTS names headers)
    spool_find_library(${name} ${header})
    list(APPEND spool_data_libraries spool::lib${name})
    if(NOT TARGET spool::lib${name})
      list(APPEND spool_missing_libraries lib${name})
    endif()
  endforeach()
  set(spool_data_libraries ${spool_data_libraries} PARENT_SCOPE)
  set(spool_missing_libraries "${spool_missing_libraries}" PARENT_SCOPE)
endfunction()
