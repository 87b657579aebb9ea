// Simulated entries of the types that uproot reads but can't write.
// `root -l -b -q make_types.C+` writes types.root, as ROOT 6.40 did here.
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriter.hxx>
#include <TFile.h>
#include <TLorentzVector.h>
#include <TNtuple.h>
#include <TTree.h>
#include <bitset>
#include <variant>

struct Hit { float energy; };
struct Event { int number; Hit first; std::vector<Hit> hits; std::bitset<3> bits; };

#ifdef __ROOTCLING__
#pragma link C++ class std::vector<std::vector<float>>+;
#endif

const int kRows = 20, kCluster = 6;

void tree() {
  int n = 0;
  Double32_t packed, ranged[3] = {1, 2, 3};
  Float16_t half;
  bool flags[2];
  float pairs[3][2];
  struct { float p[2]; int q; } list;
  std::vector<std::string> words;
  std::vector<std::vector<float>> nested;
  TLorentzVector object;
  Event event;
  TTree t("tree", "");
  t.SetAutoFlush(kCluster);
  t.Branch("n", &n, "n/I");
  t.Branch("packed", &packed, "packed/d[0,32,16]");
  t.Branch("ranged", ranged, "ranged[n]/d[0,32,16]");
  t.Branch("half", &half, "half/f");
  t.Branch("flags", flags, "flags[2]/O");
  t.Branch("pairs", pairs, "pairs[n][2]/F");
  t.Branch("list", &list, "p[2]/F:q/I");
  t.Branch("words", &words);
  t.Branch("nested", &nested);
  t.Branch("object", &object, 32000, 0);
  t.Branch("event", &event);
  t.Branch("dotted.", &event);
  t.Branch("twice", &n, "twice/I");
  t.Branch("twice", &n, "twice/I");
  for (int i = 0; i < kRows; i++) {
    n = i % 4;
    packed = half = i / 2.;
    flags[0] = i % 2, flags[1] = true;
    for (int k = 0; k < n; k++) pairs[k][0] = i, pairs[k][1] = k;
    list = {{1.f * i, 2}, -i};
    words.assign(n, std::to_string(i));
    event = {i, {2.f * i}, std::vector<Hit>(n, {3.f * i}), std::bitset<3>(i)};
    t.Fill();
  }
  t.Write();
}

void uneven() {
  int n = 1;
  TTree t("uneven", "");
  t.Branch("even", &n, "even/I");
  auto longer = t.Branch("longer", &n, "longer/I");
  t.Fill();
  longer->Fill();
  t.Write();
}

void unflushed() {  // its last baskets lie within the tree's header
  int n;
  float x[3];
  TTree t("unflushed", "");
  t.Branch("n", &n, "n/I", 100);
  t.Branch("x", x, "x[n]/F", 200);
  for (int i = 0; i < kRows; i++) n = i % 4, x[0] = x[1] = x[2] = i, t.Fill();
  t.AutoSave();
}

void ntuple(TFile &file) {
  auto model = ROOT::RNTupleModel::Create();
  auto bits = model->MakeField<std::bitset<3>>("bits");
  auto pair = model->MakeField<std::pair<int, float>>("pair");
  model->MakeField<std::variant<int, float>>("variant");
  model->AddField(std::make_unique<ROOT::RStreamerField>("streamed", "Hit"));
  auto field = std::make_unique<ROOT::RField<float>>("half");
  field->SetHalfPrecision();
  model->AddField(std::move(field));
  auto half = model->GetDefaultEntry().GetPtr<float>("half");
  std::shared_ptr<std::vector<int>> late;
  auto writer = ROOT::RNTupleWriter::Append(std::move(model), "ntuple", file);
  for (int i = 0; i < kRows; i++) {
    if (i == 9) {
      auto updater = writer->CreateModelUpdater();
      updater->BeginUpdate();
      late = updater->MakeField<std::vector<int>>("late");
      updater->CommitUpdate();
    }
    if (late) late->assign(i % 4, i);
    *bits = i, *pair = {i, i / 2.}, *half = i / 2.;
    writer->Fill();
    if ((i + 1) % kCluster == 0) writer->CommitCluster();
  }
}

void make_types() {
  TFile file("types.root", "RECREATE");
  tree(), uneven(), unflushed(), ntuple(file);
  TNtuple floats("floats", "", "a:b");
  floats.Fill(1, 2);
  floats.Write();
}
