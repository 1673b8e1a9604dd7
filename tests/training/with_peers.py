"""Against PyTorch and Hugging Face's datasets, which take gigabytes: `make test-peers`."""

import datasets
import numpy as np
import pytest
import torch

import daskproc as dp


@pytest.fixture
def patches(phantom):
    scan = dp.tomo.open_scan(phantom)
    fields = {"noisy": scan.projections, "clean": dp.tomo.normalize(scan), "label": 3}
    return dp.patches(fields, {"y": 8, "x": 8}).random(40, flip=("y", "x"))


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.parametrize("source", ["patches", "records"])
def test_a_data_loader(patches, start, source, tmp_path):
    dataset = patches if source == "patches" else dp.write_records(tmp_path / "a.parquet", patches)
    wanted = np.stack([dataset[number]["clean"] for number in range(40)])
    loader = torch.utils.data.DataLoader(
        dataset, 16, num_workers=2, multiprocessing_context=start, timeout=120
    )
    assert np.array_equal(torch.cat([batch["clean"] for batch in loader]), wanted)


def test_datasets_reads_parquet(patches, tmp_path):
    dp.write_records(tmp_path / "train.parquet", patches, shards=3)
    files = str(tmp_path / "train.parquet/*.parquet")
    loaded = datasets.Dataset.from_parquet(files, cache_dir=str(tmp_path / "cache"))
    assert (len(loaded), loaded.features["noisy"].feature.feature.dtype) == (40, "uint16")
    assert np.array_equal(loaded.with_format("numpy")[39]["clean"], patches[39]["clean"])


class SmallUNet(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.last = torch.nn.Conv3d(1, 2, 3, padding=1), torch.nn.Conv3d(4, channels, 1)
        self.dropout = torch.nn.Dropout()

    def forward(self, batch):
        fine = self.dropout(self.first(batch))
        coarse = torch.nn.functional.max_pool3d(fine, 2)
        both = [fine, torch.nn.functional.interpolate(coarse, scale_factor=2)]
        return self.last(torch.cat(both, 1))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_network_in_tiles_gives_what_it_gives_for_the_whole(channels):
    torch.manual_seed(0)
    model, volume = SmallUNet(channels), np.random.default_rng(0).random((40, 58, 70))
    found = dp.map_tiles(model, volume, tile=32, overlap=8)
    assert model.training
    wanted = model.eval()(torch.tensor(volume).float()[None, None]).detach().numpy().squeeze()
    assert np.allclose(found, wanted, atol=1e-5)
    assert dp.map_tiles(model, volume[1:, 1:, :5], tile=32).shape[-3:] == (39, 57, 5)
