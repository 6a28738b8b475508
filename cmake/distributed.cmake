# Adds spool::distributed if this machine has MPI.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "Spool: no spool::distributed, for want of MPI")
  return()
endif()

set(spool_distributed_dir ${PROJECT_SOURCE_DIR}/distributed)
file(GLOB sources CONFIGURE_DEPENDS ${spool_distributed_dir}/*.cpp)
set(spool_distributed_libraries MPI::MPI_CXX fmt::fmt)

# NCCL has no CMake package, and its Python wheel has no unversioned library.
set(spool_with_nccl OFF)
if(TARGET spool_cuda)
  find_path(SPOOL_NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT}/include ${CUDAToolkit_INCLUDE_DIRS})
  find_library(SPOOL_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
    HINTS ${NCCL_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR})
  if(SPOOL_NCCL_INCLUDE_DIR AND SPOOL_NCCL_LIBRARY)
    set(spool_with_nccl ON)
  endif()
endif()

# Tests link these objects directly, as they do the main library's.
add_library(spool_distributed_objects OBJECT)
if(spool_with_nccl)
  message(STATUS "Spool: spool::distributed with MPI and NCCL")
  list(APPEND spool_distributed_libraries ${SPOOL_NCCL_LIBRARY})
  target_include_directories(spool_distributed_objects SYSTEM
    PRIVATE ${SPOOL_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
else()
  message(STATUS "Spool: spool::distributed with MPI, and without NCCL")
  list(REMOVE_ITEM sources ${spool_distributed_dir}/nccl.cpp)
endif()
target_sources(spool_distributed_objects PRIVATE ${sources})
spool_compile_options(spool_distributed_objects)
target_compile_features(spool_distributed_objects PUBLIC cxx_std_20)
target_compile_definitions(spool_distributed_objects
  PRIVATE SPOOL_WITH_NCCL=$<BOOL:${spool_with_nccl}>)
target_include_directories(spool_distributed_objects
  PUBLIC ${spool_distributed_dir}/include PRIVATE ${spool_include_dirs} ${PROJECT_SOURCE_DIR})
target_link_libraries(spool_distributed_objects PUBLIC ${spool_distributed_libraries})
set_target_properties(spool_distributed_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
spool_hide_internals(spool_distributed_objects)

if(SPOOL_SHARED)
  add_library(spool_distributed SHARED $<TARGET_OBJECTS:spool_distributed_objects>)
else()
  add_library(spool_distributed STATIC $<TARGET_OBJECTS:spool_distributed_objects>)
endif()
add_library(spool::distributed ALIAS spool_distributed)
target_include_directories(spool_distributed
  PUBLIC $<BUILD_INTERFACE:${spool_distributed_dir}/include>)
target_link_libraries(spool_distributed PUBLIC spool PRIVATE ${spool_distributed_libraries})
set_target_properties(spool_distributed PROPERTIES EXPORT_NAME distributed
  LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
