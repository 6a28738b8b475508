find_package(Threads REQUIRED)
find_package(TBB 2021.8 REQUIRED)
find_package(hwy REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

# TensorBoard's records need only the headers of these.
find_path(SPOOL_PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
find_path(SPOOL_BOOST_INCLUDE_DIR boost/crc.hpp REQUIRED)
set(spool_header_only_dirs ${SPOOL_PROTOZERO_INCLUDE_DIR} ${SPOOL_BOOST_INCLUDE_DIR})

include(cmake/find_libraries.cmake)
spool_find_library(zip zip.h)
if(NOT TARGET spool::libzip)
  message(FATAL_ERROR "Spool needs libzip (Debian's libzip-dev), which was not found.")
endif()
