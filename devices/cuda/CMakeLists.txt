set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The host code around the runtime, cuBLAS and cuDNN. Tests link it too, to plan without a GPU.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX module.cpp$)
add_library(spool_cuda_host STATIC ${sources})
spool_compile_options(spool_cuda_host)
target_compile_features(spool_cuda_host PRIVATE cxx_std_20)
target_include_directories(spool_cuda_host PUBLIC ${spool_include_dirs} ${PROJECT_SOURCE_DIR})
target_include_directories(spool_cuda_host SYSTEM
  PUBLIC ${SPOOL_CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS} PRIVATE ${SPOOL_CUBLAS_INCLUDE_DIR})
target_link_libraries(spool_cuda_host
  PUBLIC ${SPOOL_CUDNN_LIBRARY} CUDA::cudart_static PRIVATE ${SPOOL_CUBLAS_LIBRARY})

add_library(spool_cuda MODULE module.cpp)
spool_compile_options(spool_cuda)
target_compile_definitions(spool_cuda PRIVATE SPOOL_GPU_KERNELS)
# nvcc is slow to start, so it takes the kernels in three large files.
file(GLOB portable CONFIGURE_DEPENDS ../portable/*.cpp)
file(GLOB_RECURSE tuned CONFIGURE_DEPENDS kernels/*.cpp)
set(product ${CMAKE_CURRENT_SOURCE_DIR}/kernels/product/product.cpp)
list(REMOVE_ITEM tuned ${product})
foreach(group IN ITEMS product portable tuned)
  list(TRANSFORM ${group} REPLACE "(.+)" "#include \"\\1\"\n")
  list(JOIN ${group} "" includes)
  file(CONFIGURE OUTPUT ${group}.cu CONTENT "${includes}" @ONLY)
  target_sources(spool_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${group}.cu)
endforeach()

set(nvcc_options
  -std=c++20  # CMake 3.25 ignores CUDA_STANDARD 20.
  --expt-relaxed-constexpr
  # Always, because a body that calls a host function only warns, and compiles to nothing.
  -Werror=all-warnings
  # Contraction would make our own kernels round unlike the CPU's.
  --fmad=false
  -Xcompiler=-Wall,-Wextra,-ffp-contract=off
  $<$<BOOL:${SPOOL_WARNINGS_AS_ERRORS}>:-Xcompiler=-Werror>)
target_compile_options(spool_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
set_target_properties(spool_cuda PROPERTIES CXX_STANDARD 20)
target_link_libraries(spool_cuda PRIVATE spool_cuda_host)
# The loader looks beside libspool, wherever a parent project puts that.
set_target_properties(spool_cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:spool> UNITY_BUILD OFF INSTALL_RPATH_USE_LINK_PATH ON)

# The module shares the library's settings, allocator and errors; it must not get copies of them.
if(SPOOL_SHARED)
  target_link_libraries(spool_cuda PRIVATE spool)
  target_link_options(spool_cuda PRIVATE LINKER:--no-undefined)
else()
  target_link_options(spool INTERFACE "LINKER:--export-dynamic-symbol=_Z*5spool*")
endif()
