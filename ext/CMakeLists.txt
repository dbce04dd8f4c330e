cmake_minimum_required(VERSION 3.25)
project(moetui_prefetch LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m mlx --cmake-dir
  OUTPUT_VARIABLE MLX_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(MLX CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp bindings/*.cpp)
# Only in MLX's own domain does nanobind know mx.array.
nanobind_add_module(_native NB_STATIC NB_DOMAIN mlx NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_include_directories(_native PRIVATE core)
target_compile_options(_native PRIVATE -Wall -Wextra)
target_link_libraries(_native PRIVATE mlx Threads::Threads)

if(APPLE)
  set(here @loader_path)
else()
  set(here $ORIGIN)
endif()
set_target_properties(_native PROPERTIES INSTALL_RPATH "${here}/../mlx/lib")
install(TARGETS _native LIBRARY DESTINATION moetui_prefetch)
