#include "daemon/cli/data/opened_data.h"

#include <omp.h>

#include "daemon/launch/machine.h"
#include "daemon/train/open_data.h"

namespace trainerd::cli {

OpenedData::OpenedData(const config::DataConfig& given, const Process& process) {
  process.rendezvous.join_as_ranks();
  Exchange& exchange = process.rendezvous.exchange();
  DataOptions options = given.input.data;
  options.use = DataOptions::Use::inspection;
  data = train::open_together(options, exchange);
  const ModelSpec& spec = given.model_spec;
  config = config::DataConfig::from(
      given.settings.over(config::choices_for(data, given.settings, spec)));
  shape = config.input.loaded_shape(data, spec);
  threads = launch::Machine::survey(process.launcher, exchange, config.threads).threads;
  omp_set_num_threads(threads);
}

}  // namespace trainerd::cli
