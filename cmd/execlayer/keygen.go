package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"example.com/execlayer/internal/evidence"
)

func keygenCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "keygen NAME",
		Short: "Make a key that signs checkpoints or approvals",
		Long: `Write a new Ed25519 signing key to NAME.key, and its public key to NAME.pub. Neither file may exist.

Keep NAME.key where nobody who can write the ledger can read it. Make one key for checkpoints, and others for approvers.`,
		Example: `  execlayer keygen audit
  execlayer keygen ~/.execlayer/maria`,
		Args: positional,
		RunE: func(_ *cobra.Command, args []string) error {
			path := args[0]
			_, name := filepath.Split(path)
			signing, public, err := evidence.GenerateKey(name)
			if err != nil {
				return usageError(err)
			}
			if err := createKeyFile(path+".key", signing); err != nil {
				return err
			}
			if err := createKeyFile(path+".pub", public); err != nil {
				return errors.Join(err, os.Remove(path+".key"))
			}
			return a.done(struct {
				SigningKey string `json:"signing_key_file"`
				PublicKey  string `json:"public_key_file"`
			}{path + ".key", path + ".pub"}, "Wrote %s.key, to keep secret, and %[1]s.pub, to hand out.", path)
		},
	}
}

func createKeyFile(path, key string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fail(exitUsage, "%s exists, and a key is never overwritten; choose another name", path)
	} else if err != nil {
		return usageError(err)
	}
	_, err = fmt.Fprintln(f, key)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// readKeyFile parses the file that a flag names, and returns its text too.
func readKeyFile[T any](flag, path string, parse func(string) (T, error)) (text string, parsed T, err error) {
	if strings.Contains(path, "PRIVATE+KEY") { // an error would quote it
		return "", parsed, fail(exitUsage, "--%s takes the name of a file, and not the key itself", flag)
	}
	f, err := os.Open(path)
	if err != nil {
		return "", parsed, fail(exitUsage, "--%s: %w", flag, err)
	}
	defer f.Close()
	data, err := readText(f, 64<<20)
	if err == nil {
		parsed, err = parse(string(data))
	}
	if err != nil {
		return "", parsed, fail(exitUsage, "--%s %s: %w", flag, path, err)
	}
	return string(data), parsed, nil
}

// signingKey returns the key that --signing-key names, if it is given.
func (a *app) signingKey() (text string, _ *evidence.Signer, _ error) {
	if a.signingKeyFile == "" {
		return "", nil, nil
	}
	return readKeyFile("signing-key", a.signingKeyFile, evidence.ParseSigner)
}

// publicKeys returns the keys in the files that a flag names, and the files' texts.
func publicKeys(flag string, paths []string) (texts []string, all evidence.PublicKeys, _ error) {
	for _, path := range paths {
		text, keys, err := readKeyFile(flag, path, evidence.ParsePublicKeys)
		if err != nil {
			return nil, nil, err
		}
		texts, all = append(texts, text), append(all, keys...)
	}
	return texts, all, nil
}

// signsApprovals gives --signing-key to a command through which people approve.
func (a *app) signsApprovals(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.signingKeyFile, "signing-key", "", "sign approvals with the key in `FILE`, from execlayer keygen")
	return cmd
}
