# A user's project, for scripts/check-package. It fetches Spool from SPOOL_URL if that is set.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(SPOOL_URL)
  include(FetchContent)
  FetchContent_Declare(spool GIT_REPOSITORY ${SPOOL_URL} GIT_TAG main)
  FetchContent_MakeAvailable(spool)
else()
  find_package(spool 0.1 REQUIRED OPTIONAL_COMPONENTS distributed data onnx)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE spool::spool)

if(TARGET spool::distributed)
  add_executable(join join.cpp)
  target_link_libraries(join PRIVATE spool::distributed)
endif()

if(TARGET spool::data)
  add_executable(own_data own_data.cpp)
  target_link_libraries(own_data PRIVATE spool::data)
endif()

if(TARGET spool::onnx)
  add_executable(round_trip round_trip.cpp)
  target_link_libraries(round_trip PRIVATE spool::onnx)
endif()
